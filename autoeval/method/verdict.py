"""From a gap, regressions and doubts to one word, and the reason for it."""

from collections.abc import Sequence
from math import ceil, inf, isfinite
from typing import NamedTuple

from autoeval.checks.faults import KINDS
from autoeval.method.gaps import GapEstimate
from autoeval.rating import TAIL
from data_schemas.comparison import Regression, Verdict
from data_schemas.doubts import Doubt

_STEP = 1.05  # between the numbers of prompts that are tried
_MOST_PROMPTS = 1_000_000


class Rule(NamedTuple):
    margin: float
    comparisons: int

    @property
    def tail(self) -> float:
        """Bonferroni's: the chance of any wrong call among all targets is that of one."""
        return TAIL / self.comparisons

    def call(self, gap: GapEstimate, prompts: float = 1.0) -> Verdict:
        """By the interval alone, with that many times the prompts."""
        low, high = gap.bounds(self.tail, prompts)
        if -self.margin <= low and high <= self.margin:
            return "same"
        return "better" if low > 0 else "worse" if high < 0 else "unclear"


class Decision(NamedTuple):
    verdict: Verdict
    reason: str
    prompts_needed: int | None = None


class Case(NamedTuple):
    """All that a verdict rests on."""

    gap: GapEstimate
    prompts: int
    identical: bool
    informed: bool  # the judge has a say in both scores
    regressions: Sequence[Regression]
    doubts: Sequence[Doubt]
    baseline_doubts: Sequence[Doubt]
    looming: tuple[Regression, int] | None = None  # as in `Differences`


def decide(case: Case, rule: Rule) -> Decision:
    if case.regressions:
        return Decision("worse", f"{'; '.join(one.message for one in case.regressions)}.")
    verdict = rule.call(case.gap)
    if verdict == "same" and case.identical:
        return Decision(verdict, "Its answers are the baseline's.")
    ours, theirs = (
        [one.kind for one in doubts if one.kind in KINDS]
        for doubts in (case.doubts, case.baseline_doubts)
    )
    if verdict == "worse":
        # A judge may like what is broken, so to lose to that shows nothing.
        if set(theirs) - set(ours):
            return Decision(
                "unclear", "The judge may flatter a broken baseline. More prompts would not help."
            )
        return Decision(verdict, "The whole interval is below zero.")
    if case.looming and verdict == "unclear":
        found, times = case.looming
        reason = (
            f"{found.message}, which may be chance. More prompts would help: if that holds, about "
            f"{times * case.prompts:,} in all would show that it is worse."
        )
        return Decision("unclear", reason, times * case.prompts)
    if set(ours) - set(theirs) or (case.doubts and verdict == "better"):
        reason = "An untrusted target is neither better nor the same. More prompts would not help."
        return Decision("unclear", reason)
    if verdict == "same":
        return Decision(verdict, f"The whole interval is within {rule.margin:g} points.")
    if verdict == "better":
        return Decision(verdict, "The whole interval is above zero.")
    return _unclear(case, rule)


def _unclear(case: Case, rule: Rule) -> Decision:
    gap, several = case.gap, ""
    if (alone := rule._replace(comparisons=1).call(gap)) != "unclear":
        several = (
            f"Alone it would be {alone}, but among {rule.comparisons} targets that may be luck. "
        )
    times = _STEP
    while rule.call(gap, times) == "unclear" and times * case.prompts < _MOST_PROMPTS:
        times *= _STEP
    hoped = rule.call(gap, times)
    if hoped != "unclear" and not (hoped == "better" and case.doubts):
        needed = _rounded_up(times * case.prompts)
        reason = (
            f"More prompts would help: if the gap holds, about {needed:,} in all, in place of "
            f"{case.prompts:,}, would show that it is {'the ' * (hoped == 'same')}{hoped}."
        )
        return Decision("unclear", several + reason, needed)
    return Decision("unclear", f"{several}More prompts would not settle it: {_obstacle(case)}.")


def _obstacle(case: Case) -> str:
    gap = case.gap
    least = gap._replace(centre=0.0, below=0.0, above=0.0, unearned=0.0).bounds(prompts=inf)[1]
    if not case.informed:
        return "the judge has no say in the scores. See the warnings"
    if not (isfinite(gap.below) and isfinite(gap.above)):
        return "the votes set no limit to one of the two scores"
    if 2 * abs(gap.unearned) > abs(gap.centre):
        return (
            "the judge prefers answers that are the other's with text or markup added, and voters "
            "may not"
        )
    if max(gap.below, gap.above) > least:
        return (
            "the answers or votes that are missing could turn it. Supply those, or name the "
            "prompts that count as --domain prompts:FILE"
        )
    if case.doubts and gap.bounds(prompts=inf)[0] > 0:
        return "it is untrusted, so it cannot be called better"
    return (
        f"with any number, the judge's own error about these two leaves {least:.0f} points either "
        "way. A better judge, or further signals, would narrow that"
    )


def _rounded_up(number: float) -> int:
    """To two digits."""
    unit: int = 10 ** max(0, len(str(ceil(number))) - 2)
    return ceil(number / unit) * unit
