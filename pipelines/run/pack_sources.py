"""The pack that `rank` works from: a saved one, or one built from votes in passing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import polars as pl

from autoeval.boards.board import leaderboard
from autoeval.boards.families import Families
from autoeval.boards.signal_files import SignalFiles
from autoeval.boards.stand_in import as_leaderboard
from autoeval.data.battles import has_text, models_in
from autoeval.data.readers import Sources, source_names
from autoeval.errors import InputError
from autoeval.judges.base import Judge, Refittable
from autoeval.judges.baselines import ColumnJudge
from autoeval.judges.opening import open_judges
from autoeval.judges.trained import check_consent
from autoeval.method.arena import Arena
from autoeval.method.domains import ResolvedDomain
from autoeval.method.pack import Lineup, Pack, build_pack, line_up
from autoeval.method.pack_folder import (
    embedded_judge,
    find_pack,
    load_pack,
    read_manifest,
    store_rewards,
)
from autoeval.method.run import Run
from autoeval.runtime.store import Store
from autoeval.targets.target import Target
from data_schemas.base import WITH_DOUBTS
from data_schemas.board import Leaderboard
from data_schemas.comparison import CompareSettings
from data_schemas.keys import recordable
from data_schemas.pack import PackedJudge, PackManifest
from data_schemas.placement import PackSettings
from data_schemas.targets import TargetSettings
from pipelines.run.inputs import Inputs, given_families
from pipelines.run.named_judges import judge_specs

AskedT = TypeVar("AskedT", bound=PackSettings)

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
    files: SignalFiles
    pack_for: Callable[..., Pack]  # from the names of the models to hide, and `split_run`
    battles_for: Callable[..., pl.DataFrame]  # those of that pack, before it is paid for
    judges: Sequence[Judge]  # that are at hand without training
    is_slow: bool  # a judge is trained or asked, before a target has answered or after

    def check_signals(self, target: str) -> None:
        self.files.check(target, [row.model for row in self.human.models])


def open_source(votes: Sources, settings: AskedT) -> tuple["PackSource", AskedT]:
    """Where packs come from, and the settings as a saved pack fixes them."""
    names = source_names(votes)
    folders = [folder for name in names if (folder := find_pack(name))]
    if not folders:
        inputs = Inputs.read(votes, settings, labelled=isinstance(settings, CompareSettings))
        return BuiltPacks(inputs, settings), settings
    if len(names) > 1:
        raise InputError(f"{folders[0]} is a pack, which holds its own votes. Name it alone.")
    manifest = read_manifest(folders[0])
    settled = _settled(settings, manifest.settings)
    return SavedPack(folders[0], manifest, settings, settled), settled


class BuiltPacks:
    def __init__(self, inputs: Inputs, settings: PackSettings) -> None:
        if recorded := [judge for judge in inputs.named if isinstance(judge, ColumnJudge)]:
            raise InputError(
                f"{recorded[0].name} holds verdicts on past battles, and cannot judge a new "
                "model's answers. Use it with `backtest`, and name another judge here."
            )
        self._inputs, self._settings = inputs, settings
        self._judges: dict[frozenset[str], list[Refittable]] = {}
        self._models = models_in(inputs.arena.votes)
        self.trained_on = _trained_on(inputs.named)  # as the user named them, before any refit

    def domains(self, store: Store) -> list[ResolvedDomain]:
        return self._inputs.domains(store)

    def within(
        self, domain: ResolvedDomain, run: Run, targets: Sequence[Target] = ()
    ) -> DomainPacks:
        inputs, settings = self._inputs.within(domain, run, targets), self._settings
        arena = inputs.arena
        if not has_text(arena.pool):
            raise InputError(
                "The votes have no prompts for a target to answer. Give the incumbents' responses "
                "with --answers, or votes with prompt, response_a and response_b."
            )

        @cache
        def lineup_without(hidden: frozenset[str], split_run: bool) -> Lineup:
            barred = self._inputs.barred
            if not split_run:  # whose export may not have known the target
                barred = inputs.barring_held_out(barred, hidden)
            return line_up(arena, hidden, barred, settings)

        @cache  # so targets that the votes do not know share one pack
        def pack_without(hidden: frozenset[str], split_run: bool) -> Pack:
            if hidden not in self._judges:
                self._judges[hidden] = self._inputs.judges_without(hidden, run.store)
            lineup, judges = lineup_without(hidden, split_run), self._judges[hidden]
            return build_pack(arena, lineup, judges, inputs.families, inputs.files, settings, run)

        def pack_for(*targets: str | None, split_run: bool = False) -> Pack:
            hidden = frozenset(self._models.intersection(targets))
            return pack_without(hidden, split_run and bool(hidden))

        def battles_for(*targets: str | None, split_run: bool = False) -> pl.DataFrame:
            hidden = frozenset(self._models.intersection(targets))
            return lineup_without(hidden, split_run and bool(hidden)).battles

        human, named = _human_board(arena, settings), inputs.named
        warnings = [*human.warnings, *inputs.warnings]
        is_slow = not inputs.named_judge or any(judge.costly for judge in named)
        return DomainPacks(
            arena.votes, human, warnings, inputs.files, pack_for, battles_for, named, is_slow
        )


class SavedPack:
    def __init__(
        self, folder: Path, manifest: PackManifest, asked: PackSettings, settled: PackSettings
    ) -> None:
        self.settings = settled
        self.warnings = list(manifest.board.warnings)
        if asked.samples > manifest.battles and "samples" in asked.model_fields_set:
            self.warnings.append(f"The pack holds only {manifest.battles:,} battles to sample.")
        if asked.seed not in (0, manifest.settings.seed):
            self.warnings.append("A pack fixes its sample, so the seed did not change it.")
        if asked.calibration_samples not in (0, settled.calibration_samples):
            self.warnings.append(
                "A pack fixes its calibration, so calibration_samples did not change it. Make a "
                "new pack with that setting."
            )
        judges = self._judges(folder, manifest, asked)
        if manifest.format_version < WITH_DOUBTS:
            self.warnings.append(
                "This pack is of format 1, and has no controls for its judge. So the checks of the "
                "answers take it to fall for everything, and the board's votes are clustered only "
                "as they were then. Make the pack again to test the judge."
            )
        families = Families({**manifest.families, **given_families(asked).given})
        files = SignalFiles.read(asked, manifest.signals)
        self._pack = load_pack(folder, manifest, judges, self.settings, families, files)
        self._domain = ResolvedDomain(manifest.board.domain, published=manifest.published_category)
        self.trained_on = _trained_on(judges)

    def domains(self, store: Store) -> list[ResolvedDomain]:
        return [self._domain]

    def within(
        self, domain: ResolvedDomain, run: Run, targets: Sequence[Target] = ()
    ) -> DomainPacks:
        store_rewards(self._pack, run.store)
        pack, human = self._pack, _human_board(self._pack, self.settings)
        return DomainPacks(
            pack.votes,
            human,
            self.warnings,
            pack.evidence.files,
            pack_for=lambda *_, **__: pack,
            battles_for=lambda *_, **__: pack.battles,
            judges=pack.judges,
            is_slow=any(judge.costly for judge in pack.judges),
        )

    def _judges(self, folder: Path, manifest: PackManifest, asked: PackSettings) -> list[Judge]:
        """The run names all of the pack's judges in order, or just those that it must."""
        packed = [manifest.judge, *(other.judge for other in manifest.other_judges)]
        named, names = judge_specs(asked), ", ".join(one.name for one in packed)
        outside = [at for at, one in enumerate(packed) if not (one.features or _openable(one))]
        if len(named) < len(outside):
            absent = ", ".join(packed[at].name for at in outside)
            raise InputError(
                f"This pack's judge, {absent}, is not in it. Name that judge with --judge."
            )
        if len(named) not in (len(outside), len(packed)):
            raise InputError(
                f"This pack was made with {len(packed)} judges ({names}), and the run names "
                f"{len(named)}. Name the same, in that order, or make a new pack."
            )
        specs: dict[int, object] = {
            at: one.name for at, one in enumerate(packed) if not one.features
        }
        specs |= zip(
            range(len(packed)) if len(named) == len(packed) else outside, named, strict=True
        )
        seed, settings = manifest.settings.seed, asked.judge_settings
        opened = open_judges(list(specs.values()), seed, settings) if specs else []
        judges = dict(zip(specs, opened, strict=True))
        for at, one in enumerate(packed):
            if at in judges:
                self._check_same(judges[at], one)
            else:
                judges[at] = embedded_judge(folder, one, at)
                check_consent(judges[at], settings.run_code)
        return [judges[at] for at in range(len(packed))]

    def _check_same(self, judge: Judge, packed: PackedJudge) -> None:
        ours, theirs = recordable(judge.identity), packed.identity
        changed = sorted(key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key))
        if changed == ["base_url"]:
            self.warnings.append(
                f"The pack's judge was served at {theirs['base_url']}. Its scores hold only if "
                f"{ours['base_url']} serves the very same model."
            )
        elif changed == ["prescribed"] and "prescribed" not in theirs:
            self.warnings.append(
                f"This pack was made before {packed.name} got the input that its authors advise. "
                "If its battles have system messages or very long texts, make the pack again."
            )
        elif changed:
            raise InputError(
                f"This pack was made with the judge {packed.name}, and {judge.name} is a different "
                f"one (they differ in: {', '.join(changed)}). Use the same, or make a new pack."
            )


PackSource = BuiltPacks | SavedPack


def _trained_on(judges: Iterable[Judge]) -> frozenset[str]:
    return frozenset[str]().union(*(judge.training_data.models for judge in judges))


def _human_board(source: Arena | Pack, settings: PackSettings) -> Leaderboard:
    if source.published:
        return as_leaderboard(source.published, settings.rating)
    return leaderboard(source.votes, settings.rating)


def _openable(packed: PackedJudge) -> bool:
    """A pack may come from anyone, so it never chooses the server that gets prompts and a key."""
    is_prefixed = ":" in packed.name.partition("/")[0]  # even if a folder has that name too
    return packed.name in ("length", "random") or (Path(packed.name).is_dir() and not is_prefixed)


def _settled(asked: AskedT, packed: PackSettings) -> AskedT:
    """An anchor and the kind of interval change no vote, so they stay the run's to choose."""
    free = {"anchor", "ci", "bootstrap_rounds", "seed"}
    # A pack that was made without these numbers has judged every incumbent, and enough of each.
    unset = {name for name in ("min_votes", "calibration_samples") if not getattr(packed, name)}
    names = FIXED_BY_PACK - unset
    ours = asked.model_dump(include=names & asked.model_fields_set)
    ours["rating"] = asked.rating.model_dump(exclude_unset=True)
    theirs = packed.model_dump(include=names)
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
    if packed.board and (asked.rating.anchor or asked.board not in (None, packed.board)):
        raise InputError(
            f"This pack is on the scale of {packed.board.file}, and has no votes to put on "
            "another. Leave --board and --anchor out, or make a new pack."
        )
    if asked.board:
        chosen.setdefault("anchor", None)  # the board sets the scale in its place
    fixed = {name: getattr(packed, name) for name in names | {"calibration_samples"}}
    fixed["opponents"] = opponents
    fixed |= {"board": None} if packed.board else {}
    return asked.model_copy(update=fixed | {"rating": packed.rating.model_copy(update=chosen)})
