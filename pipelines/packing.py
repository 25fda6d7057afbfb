"""`pack`, and the pack that `rank` works from: a saved one, or one built from votes in passing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import polars as pl

from autoeval.battles import has_text, involves, models_in
from autoeval.board import leaderboard
from autoeval.errors import InputError
from autoeval.incumbents import rate_incumbents
from autoeval.judges.base import Judge
from autoeval.judges.baselines import ColumnJudge
from autoeval.judges.opening import open_judge
from autoeval.judges.reward import RewardJudge
from autoeval.pack import Pack, build_pack
from autoeval.pack_folder import (
    check_vacant,
    describe_judge,
    embedded_judge,
    find_pack,
    load_pack,
    read_manifest,
    save_pack,
    store_rewards,
)
from autoeval.reference import build_reference
from autoeval.spend import Meter
from autoeval.store import Store
from autoeval.version import VERSION
from data_schemas.board import Leaderboard
from data_schemas.pack import PackManifest
from data_schemas.placement import PackSettings, RankSettings
from data_schemas.spend import DryRun
from pipelines.config import write_config
from pipelines.inputs import Inputs
from pipelines.run_folder import DEFAULT_FOLDER, run_store

# What a pack was made with, and a run from it cannot change.
FIXED_BY_PACK = {"answers", "min_votes", "calibration_samples", "multi_turn", "rating"}


def pack(
    votes: Sequence[str | Path],
    out: str | Path,
    settings: PackSettings | None = None,
    work: str | Path = DEFAULT_FOLDER,
) -> PackManifest:
    """Judges the incumbents once, and saves all that `rank` needs in `out`.

    The judge's work is kept in `work`, and a call that was cut short goes on from there.
    """
    out, settings = Path(out), settings or PackSettings()
    check_vacant(out)
    if Path(work).resolve().is_relative_to(out.resolve()):
        raise InputError(
            f"The work folder {work} is inside the pack's. Choose another with --work."
        )
    out.parent.mkdir(parents=True, exist_ok=True)  # a bad path must fail before the work
    source, meter = BuiltPacks(votes, settings), Meter(settings.spend)
    with run_store(Path(work)) as store:
        write_config(votes, settings, Path(work) / "pack.toml")
        built = source.pack_for(None, store, meter)
        battles = built.battles.head(settings.samples)
        if isinstance(built.judge, RewardJudge):
            scored = built.judge.rewards(_opponents(battles), store, meter.accounts["judge"])
            battles = battles.with_columns(reward_b=scored["reward"], cut_b=scored["cut"])
    reference = build_reference(rate_incumbents(built.votes, settings), built.survey, settings)
    manifest = PackManifest(
        autoeval_version=VERSION,
        votes=[str(name) for name in votes],
        settings=settings,
        judge=describe_judge(built.judge),
        battles=battles.height,
        prompts=battles["prompt_key"].n_unique(),
        board=source.human,
        survey=built.survey,
        calibration=reference.report,
        usage=meter.usage(),
        warnings=[*source.warnings, *built.judge.cautions, *reference.warnings],
    )
    save_pack(replace(built, battles=battles), manifest, out)
    return manifest


def plan_pack(votes: Sequence[str | Path], settings: PackSettings, work: str | Path) -> DryRun:
    source, meter = BuiltPacks(votes, settings), Meter(settings.spend)
    with run_store(Path(work)) as store:
        built = source.pack_for(None, store, meter, dry_run=True)
        if isinstance(built.judge, RewardJudge):
            opponents = _opponents(built.battles.head(settings.samples))
            built.judge.plan_rewards(opponents, store, meter.accounts["judge"])
    return DryRun(usage=meter.usage(), warnings=source.warnings)


def _opponents(battles: pl.DataFrame) -> pl.DataFrame:
    return battles.select(key="key_b", conversation="conversation_b")


class PackSource(Protocol):
    votes: pl.DataFrame
    human: Leaderboard
    warnings: list[str]
    trained_on: frozenset[str]  # the models that the judge, as the user named it, has seen

    def pack_for(
        self, target: str | None, store: Store, meter: Meter, *, dry_run: bool = False
    ) -> Pack: ...


def open_source(
    votes: Sequence[str | Path], settings: RankSettings
) -> tuple[PackSource, RankSettings]:
    """Where packs come from, and the settings as a saved pack fixes them."""
    folders = [folder for source in votes if (folder := find_pack(source))]
    if not folders:
        return BuiltPacks(votes, settings), settings
    if len(votes) > 1:
        raise InputError(f"{folders[0]} is a pack, which holds its own votes. Name it alone.")
    saved = SavedPack(folders[0], settings)
    return saved, saved.settings


class BuiltPacks:
    def __init__(self, votes: Sequence[str | Path], settings: PackSettings) -> None:
        self._inputs = inputs = Inputs.read(votes, settings)
        if isinstance(inputs.named_judge, ColumnJudge):
            raise InputError(
                f"{inputs.named_judge.name} holds verdicts on past battles, and cannot judge a new "
                "model's answers. Use it with `backtest`, and name another judge here."
            )
        if not has_text(inputs.arena.pool):
            raise InputError(
                "The votes have no prompts for a target to answer. Give the incumbents' responses "
                "with --answers, or votes with prompt, response_a and response_b."
            )
        self._settings, self._built = settings, dict[frozenset[str], Pack]()
        self.votes = inputs.arena.votes
        self.human = leaderboard(self.votes, settings.rating)
        self.warnings = [*self.human.warnings, *inputs.warnings]
        self.trained_on = inputs.named_judge.exposure.models if inputs.named_judge else frozenset()

    def pack_for(
        self, target: str | None, store: Store, meter: Meter, *, dry_run: bool = False
    ) -> Pack:
        """Targets that the votes do not know share one pack."""
        hidden = frozenset(model for model in models_in(self.votes) if model == target)
        if hidden not in self._built:
            judge, refit = self._inputs.judge_knowing(~involves(hidden), store)
            arena, account = self._inputs.arena, meter.accounts["calibration"]
            self._built[hidden] = build_pack(
                arena, hidden, judge, refit, self._settings, store, account, dry_run=dry_run
            )
        return self._built[hidden]


class SavedPack:
    def __init__(self, folder: Path, asked: RankSettings) -> None:
        manifest = read_manifest(folder)
        self.settings = _settled(asked, manifest.settings)
        self.warnings = list(manifest.board.warnings)
        if asked.samples > manifest.battles and "samples" in asked.model_fields_set:
            self.warnings.append(f"The pack holds only {manifest.battles:,} battles to sample.")
        if asked.seed not in (0, manifest.settings.seed):
            self.warnings.append("A pack fixes its sample, so the seed did not change it.")
        self._pack = load_pack(folder, manifest, self._judge(folder, manifest, asked))
        self.votes, self.trained_on = self._pack.votes, self._pack.judge.exposure.models
        self.human = leaderboard(self.votes, self.settings.rating)

    def pack_for(
        self, target: str | None, store: Store, meter: Meter, *, dry_run: bool = False
    ) -> Pack:
        store_rewards(self._pack, store)
        return self._pack

    def _judge(self, folder: Path, manifest: PackManifest, asked: RankSettings) -> Judge:
        packed = manifest.judge
        if asked.judge is None and packed.embedded:
            return embedded_judge(folder, packed)
        # A pack may come from anyone, so it never chooses the server that gets prompts and a key.
        if (
            asked.judge is None
            and packed.name not in ("length", "random")
            and not Path(packed.name).is_dir()
        ):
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


def _settled(asked: RankSettings, packed: PackSettings) -> RankSettings:
    """An anchor and the kind of interval change no vote, so they stay the run's to choose."""
    free = {"anchor", "ci", "bootstrap_rounds", "seed"}
    ours = asked.model_dump(include=FIXED_BY_PACK, exclude_unset=True)
    theirs = packed.model_dump(include=FIXED_BY_PACK)
    ours, theirs = ours | ours.pop("rating", {}), theirs | theirs.pop("rating")
    for name in sorted(ours.keys() - free - {"rating"}):
        if ours[name] != theirs[name]:
            raise InputError(
                f"This pack was made with {name} = {theirs[name]!r}, and cannot be used with "
                f"{ours[name]!r}. Leave that setting out, or make a new pack."
            )
    chosen = {name: getattr(asked.rating, name) for name in free & asked.rating.model_fields_set}
    if asked.board:
        chosen.setdefault("anchor", None)  # the board sets the scale in its place
    fixed = {name: getattr(packed, name) for name in FIXED_BY_PACK}
    return asked.model_copy(update=fixed | {"rating": packed.rating.model_copy(update=chosen)})
