"""The judges that the settings name."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from autoeval.errors import InputError
from autoeval.judges.base import Judge
from autoeval.judges.opening import open_judges
from data_schemas.placement import PlacementSettings


class NamedJudges(NamedTuple):
    first: Judge | None  # None: the light reward model, to be trained on the votes
    others: Sequence[Judge] = ()

    @property
    def given(self) -> list[Judge]:
        return [*filter(None, [self.first]), *self.others]


def judge_specs(settings: PlacementSettings) -> list[object]:
    return [*([] if settings.judge is None else [settings.judge]), *settings.other_judges]


def named_judges(settings: PlacementSettings) -> NamedJudges:
    if not (specs := judge_specs(settings)):
        if unused := settings.judge_settings.model_dump(exclude_none=True, exclude={"run_code"}):
            raise InputError(
                f"The default judge cannot honour {min(unused)}. Name a --judge, or leave it out."
            )
        return NamedJudges(None)
    judges = open_judges(specs, settings.seed, settings.judge_settings)
    times = Counter((judge.name, str(judge.identity)) for judge in judges)
    if twice := [name for (name, _), count in times.items() if count > 1]:
        raise InputError(f"The judge {twice[0]} is named twice. Name each judge once.")
    return (
        NamedJudges(None, judges) if settings.judge is None else NamedJudges(judges[0], judges[1:])
    )
