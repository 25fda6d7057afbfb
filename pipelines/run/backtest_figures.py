"""From a backtest's models to its figures."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from autoeval.boards.board import as_arrays
from autoeval.rating.agreement import Scored, agreement
from data_schemas.backtest import Agreement, FusedAgreement, HeldOutModel, SignalAgreement
from data_schemas.signals import SignalKind, SignalPart


def agreement_of(models: list[HeldOutModel], estimate: str | None) -> Agreement:
    """Of the named field of each model, or of its own, calibrated interval."""
    intervals = (getattr(model, estimate) if estimate else model for model in models)
    live = Scored(*as_arrays(model.live for model in models))
    informed = np.array(
        [model.informed if estimate is None else estimate != "no_judge" for model in models]
    )
    return agreement(Scored(*as_arrays(intervals)), live, informed)


def fused_agreement(models: list[HeldOutModel]) -> FusedAgreement | None:
    if not (voted := [model for model in models if model.fused]):
        return None
    human_only = agreement_of(voted, "human_only")
    return FusedAgreement(
        **agreement_of(voted, "fused").model_dump(), human_only_mae=human_only.mae
    )


def signal_agreements(models: list[HeldOutModel]) -> list[SignalAgreement]:
    by_signal = defaultdict[tuple[str, SignalKind], list[tuple[HeldOutModel, SignalPart]]](list)
    for model in models:
        for part in model.signals:
            by_signal[part.name, part.kind] += [(model, part)] if part.alone else []
    return [_of_signal(*signal, parts) for signal, parts in by_signal.items()]


def _of_signal(
    name: str, kind: SignalKind, parts: list[tuple[HeldOutModel, SignalPart]]
) -> SignalAgreement:
    if not parts:
        return SignalAgreement(name=name, kind=kind)
    alone = Scored(*as_arrays(part.alone for _, part in parts if part.alone))
    live = Scored(*as_arrays(model.live for model, _ in parts))
    return SignalAgreement(
        name=name,
        kind=kind,
        models=len(parts),
        alone=agreement(alone, live, np.array([model.informed for model, _ in parts])),
        combined_mae=fmean(abs(model.score - model.live.score) for model, _ in parts),
        without_mae=fmean(abs(part.without.score - model.live.score) for model, part in parts),
        weight=fmean(part.weight for _, part in parts),
    )
