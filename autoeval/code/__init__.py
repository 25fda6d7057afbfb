from collections.abc import Mapping

from autoeval.judges.blocks import Block
from data_schemas.training import FeatureSettings


def code_blocks(settings: FeatureSettings, versions: Mapping[str, str]) -> list[Block]:
    raise NotImplementedError
