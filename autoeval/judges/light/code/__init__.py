"""The signals of a code arena, which the light reward model weighs together with the text."""

from collections.abc import Mapping

from autoeval.errors import InputError
from autoeval.judges.light.blocks import Block
from autoeval.judges.light.code.behaviour import Behaviour
from autoeval.judges.light.code.static import StaticSignals
from data_schemas.training import FeatureSettings


def code_blocks(settings: FeatureSettings, versions: Mapping[str, str]) -> list[Block]:
    """Only with `run_code` does any of them run generated code."""
    if not settings.run_code:
        if settings.image_encoder:
            raise InputError(
                "In a code arena the image encoder looks at rendered pages. Add --run-code, or "
                "leave the encoder out."
            )
        return [StaticSignals()]
    behaviour = Behaviour()
    if not settings.image_encoder:
        return [StaticSignals(), behaviour]
    # Late: it brings the encoders' libraries.
    from autoeval.judges.light.code.screenshots import EncodedScreenshots

    screenshots = EncodedScreenshots(behaviour, settings.image_encoder, versions)
    return [StaticSignals(), behaviour, screenshots]
