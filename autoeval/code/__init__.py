"""The signals of a code arena, which the light reward model weighs together with the text."""

from collections.abc import Mapping

from autoeval.code.static import StaticSignals
from autoeval.judges.blocks import Block
from data_schemas.training import FeatureSettings


def code_blocks(settings: FeatureSettings, versions: Mapping[str, str]) -> list[Block]:
    return [StaticSignals()]
