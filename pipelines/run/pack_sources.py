"""The pack that `rank` works from: a saved one, or one built from votes in passing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import polars as pl

from autoeval.boards.board import leaderboard
from autoeval.boards.families import Families
from autoeval.data.battles import has_text, models_in
from autoeval.data.readers import Sources, source_names
from autoeval.errors import InputError
from autoeval.judges.base import Judge, Refit, TrainingData
from autoeval.judges.baselines import ColumnJudge
from autoeval.judges.opening import open_judge
from autoeval.judges.trained import check_consent
from autoeval.method.domains import ResolvedDomain
from autoeval.method.pack import Pack, build_pack
from autoeval.method.pack_folder import (
    embedded_judge,
    find_pack,
    load_pack,
    read_manifest,
    store_rewards,
)
from autoeval.method.run import Run
from autoeval.runtime.store import Store
from data_schemas.base import WITH_DOUBTS
from data_schemas.board import Leaderboard
from data_schemas.pack import PackManifest
from data_schemas.placement import PackSettings, RankSettings
from data_schemas.targets import TargetSettings
from pipelines.run.inputs import Inputs, given_families

# What a pack was made with, and a run from it cannot change.
FIXED_BY_PACK = {
    "answers",
    "arena",
    "domains",
    "opponents",
    "min_votes",
    "calibration_samples",
    "multi_turn",
    "rating",
}


@dataclass(frozen=True)
class DomainPacks:
    """One domain's human board, and its pack for a target of any name."""

    votes: pl.DataFrame
    human: Leaderboard
    warnings: list[str]
    pack_for: Callable[..., Pack]  # from the name, and whether it is a split run


def open_source(votes: Sources, settings: RankSettings) -> tuple["PackSource", RankSettings]:
    """Where packs come from, and the settings as a saved pack fixes them."""
    names = source_names(votes)
    folders = [folder for name in names if (folder := find_pack(name))]
    if not folders:
        return BuiltPacks(Inputs.read(votes, settings), settings), settings
    if len(names) > 1:
        raise InputError(f"{folders[0]} is a pack, which holds its own votes. Name it alone.")
    saved = SavedPack(folders[0], settings)
    return saved, saved.settings


class BuiltPacks:
    def __init__(self, inputs: Inputs, settings: PackSettings) -> None:
        if isinstance(inputs.named_judge, ColumnJudge):
            raise InputError(
                f"{inputs.named_judge.name} holds verdicts on past battles, and cannot judge a new "
                "model's answers. Use it with `backtest`, and name another judge here."
            )
        self._inputs, self._settings = inputs, settings
        self._judges: dict[frozenset[str], tuple[Judge, Refit | None, TrainingData]] = {}
        self._models = models_in(inputs.arena.votes)
        named = inputs.named_judge  # as the user named it, before any refit
        self.trained_on = named.training_data.models if named else frozenset()

    def domains(self, store: Store) -> list[ResolvedDomain]:
        return self._inputs.domains(store)

    def within(self, domain: ResolvedDomain, run: Run) -> DomainPacks:
        inputs, settings = self._inputs.within(domain, run), self._settings
        arena = inputs.arena
        if not has_text(arena.pool):
            raise InputError(
                "The votes have no prompts for a target to answer. Give the incumbents' responses "
                "with --answers, or votes with prompt, response_a and response_b."
            )

        @cache  # so targets that the votes do not know share one pack
        def pack_without(hidden: frozenset[str], split_run: bool) -> Pack:
            if hidden not in self._judges:
                self._judges[hidden] = inputs.judge_without(hidden, run.store)
            judge, refit, barred = self._judges[hidden]
            if not split_run:  # whose export may not have known the target
                barred = inputs.barring_held_out(barred, hidden)
            return build_pack(arena, hidden, judge, refit, barred, inputs.families, settings, run)

        def pack_for(target: str | None, split_run: bool = False) -> Pack:
            hidden = frozenset(self._models.intersection([target]))
            return pack_without(hidden, split_run and bool(hidden))

        human = leaderboard(arena.votes, settings.rating)
        return DomainPacks(arena.votes, human, [*human.warnings, *inputs.warnings], pack_for)


class SavedPack:
    def __init__(self, folder: Path, asked: RankSettings) -> None:
        manifest = read_manifest(folder)
        self.settings = _settled(asked, manifest.settings)
        self.warnings = list(manifest.board.warnings)
        if asked.samples > manifest.battles and "samples" in asked.model_fields_set:
            self.warnings.append(f"The pack holds only {manifest.battles:,} battles to sample.")
        if asked.seed not in (0, manifest.settings.seed):
            self.warnings.append("A pack fixes its sample, so the seed did not change it.")
        judge = self._judge(folder, manifest, asked)
        if manifest.format_version < WITH_DOUBTS:
            self.warnings.append(
                "This pack is of format 1, and has no controls for its judge. So the checks of the "
                "answers take it to fall for everything, and the board's votes are clustered only "
                "as they were then. Make the pack again to test the judge."
            )
        families = Families({**manifest.families, **given_families(asked).given})
        self._pack = load_pack(folder, manifest, judge, self.settings, families)
        self._domain = ResolvedDomain(manifest.board.domain, published=manifest.published_category)
        self.trained_on = judge.training_data.models

    def domains(self, store: Store) -> list[ResolvedDomain]:
        return [self._domain]

    def within(self, domain: ResolvedDomain, run: Run) -> DomainPacks:
        store_rewards(self._pack, run.store)
        human = leaderboard(self._pack.votes, self.settings.rating)
        return DomainPacks(self._pack.votes, human, self.warnings, lambda *_: self._pack)

    def _judge(self, folder: Path, manifest: PackManifest, asked: RankSettings) -> Judge:
        packed = manifest.judge
        if asked.judge is None and packed.features:
            check_consent(judge := embedded_judge(folder, packed), asked.judge_settings.run_code)
            return judge
        # A pack may come from anyone, so it never chooses the server that gets prompts and a key.
        is_prefixed = ":" in packed.name.partition("/")[0]  # even if a folder has that name too
        is_folder = Path(packed.name).is_dir() and not is_prefixed
        if asked.judge is None and packed.name not in ("length", "random") and not is_folder:
            raise InputError(
                f"This pack's judge, {packed.name}, is not in it. Name that judge with --judge."
            )
        judge = open_judge(asked.judge or packed.name, manifest.settings.seed, asked.judge_settings)
        ours, theirs = judge.identity, packed.identity
        changed = sorted(key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key))
        if changed == ["base_url"]:
            self.warnings.append(
                f"The pack's judge was served at {theirs['base_url']}. Its scores hold only if "
                f"{ours['base_url']} serves the very same model."
            )
        elif changed:
            raise InputError(
                f"This pack was made with the judge {packed.name}, and {judge.name} is a different "
                f"one (they differ in: {', '.join(changed)}). Use the same, or make a new pack."
            )
        return judge


PackSource = BuiltPacks | SavedPack


def _settled(asked: RankSettings, packed: PackSettings) -> RankSettings:
    """An anchor and the kind of interval change no vote, so they stay the run's to choose."""
    free = {"anchor", "ci", "bootstrap_rounds", "seed"}
    ours = asked.model_dump(include=FIXED_BY_PACK & asked.model_fields_set)
    ours["rating"] = asked.rating.model_dump(exclude_unset=True)
    theirs = packed.model_dump(include=FIXED_BY_PACK)
    ours, theirs = ours | ours.pop("rating"), theirs | theirs.pop("rating")
    # Only their names reach the saved config: a pack must not put a server or trust in it.
    opponents = tuple(TargetSettings(model=one.model, name=one.name) for one in packed.opponents)
    agreed = {"rating", *(["opponents"] if asked.opponents == opponents else [])}
    for name in sorted(ours.keys() - free - agreed):
        if ours[name] != theirs[name]:
            raise InputError(
                f"This pack was made with {name} = {theirs[name]!r}, and cannot be used with "
                f"{ours[name]!r}. Leave that setting out, or make a new pack."
            )
    chosen = {name: getattr(asked.rating, name) for name in free & asked.rating.model_fields_set}
    if asked.board:
        chosen.setdefault("anchor", None)  # the board sets the scale in its place
    fixed = {name: getattr(packed, name) for name in FIXED_BY_PACK} | {"opponents": opponents}
    return asked.model_copy(update=fixed | {"rating": packed.rating.model_copy(update=chosen)})
