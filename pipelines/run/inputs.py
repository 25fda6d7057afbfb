"""What `rank` and `backtest` start from: the votes, the judges' pool, and the judges."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from autoeval.boards.families import Families
from autoeval.boards.signal_files import SignalFiles
from autoeval.boards.stand_in import published_scores, stand_in_votes
from autoeval.data.arena_kinds import holds
from autoeval.data.battles import has_text, involves, models_in, single_turn
from autoeval.data.readers import (
    Reader,
    Sources,
    load_votes,
    read_families,
    read_verdicts,
    source_names,
)
from autoeval.data.readers.names import Names
from autoeval.data.readers.tags import LABELS, Tagger
from autoeval.data.spool import SLICE_ROWS, Spool
from autoeval.errors import NO_VOTES, InputError
from autoeval.judges.base import Judge, Refit, Refittable, TrainingData
from autoeval.judges.baselines import ColumnJudge
from autoeval.judges.trained import TrainedJudge
from autoeval.method.arena import Arena
from autoeval.method.domains import ResolvedDomain, has_own_prompts, resolve_domains, taggers
from autoeval.method.first_try import try_judge
from autoeval.method.run import Run
from autoeval.runtime.store import Store
from autoeval.targets.opening import open_targets
from autoeval.targets.target import Target
from data_schemas.placement import PlacementSettings
from data_schemas.training import LIGHT, TrainSettings
from pipelines.run.answers import load_answers, own_answers, try_own_prompts
from pipelines.run.named_judges import NamedJudges, named_judges
from rm_training.dataset import SPLIT, TrainingSet
from rm_training.index import index_battles, vote_ids, with_splits
from rm_training.refit import LightRefit, training_data_of

# A saved light model can be refitted from the votes if they hold this much of what it learned.
_ENOUGH_TO_REFIT = 0.8


@dataclass(frozen=True)
class Inputs:
    battles: pl.DataFrame  # all of them: the judge learns from every domain
    answers: pl.DataFrame | None
    spool: Spool  # holds the text of those two, and so of the arena's pool
    opponents: list[Target]
    arena: Arena
    named_judge: Judge | None  # None: the light reward model, to be trained on the battles
    other_judges: Sequence[Judge]
    families: Families
    files: SignalFiles
    settings: PlacementSettings
    warnings: list[str]
    left_out: Sequence[str] = ()  # warnings about the rows of the files

    @classmethod
    def read(cls, votes: Sources, settings: PlacementSettings, *, labelled: bool = False) -> Self:
        """`labelled` adds each prompt's category and language."""
        judges, spool = named_judges(settings), Spool()
        tags = {**taggers(settings.domains), **(LABELS if labelled else {})}
        reading, files = Reader(settings.reading), SignalFiles.read(settings)
        battles = answers = published = None
        if source_names(votes):
            battles = _voted(votes, reading, judges, settings, tags, spool)
        else:
            _check_start_without_votes(settings, judges)
        if settings.answers:
            answers = load_answers(settings.answers, reading, tags, spool)
        if battles is None:
            assert settings.board
            assert answers is not None
            answering = answers["model"].drop_nulls().unique().sort().to_list()
            published = published_scores(settings.board, answering, files.rows, settings.reading)
            battles = stand_in_votes(published)
        inputs = cls.of(battles, answers, spool, judges, files, settings)
        arena = replace(inputs.arena, published=published)
        return replace(inputs, arena=arena, left_out=reading.warnings)

    @classmethod
    def of(
        cls,
        battles: pl.DataFrame,
        answers: pl.DataFrame | None,
        spool: Spool,
        judges: NamedJudges,
        files: SignalFiles,
        settings: PlacementSettings,
    ) -> Self:
        judge, others = judges
        if judge is None and not has_text(battles):
            raise InputError(
                "The votes have no text, so no judge can be trained on them. Name one with "
                "--judge, or give votes with prompt, response_a and response_b (or "
                "conversation_a and conversation_b)."
            )
        for one in judges.given:  # a model that was renamed since is still one that it knows
            seen = frozenset(map(Names(settings.reading), one.training_data.models))
            one.training_data = replace(one.training_data, models=seen)
        arena = Arena.of(battles, settings.rating, answers)
        warnings = [] if answers is None else list(_unused_answers(answers, arena))
        if answers is not None and has_text(battles):
            warnings += _lacking(answers, battles)
        opponents = _opponents(settings, models_in(arena.votes))
        families = given_families(settings)
        return cls(
            battles,
            answers,
            spool,
            opponents,
            arena,
            judge,
            others,
            families,
            files,
            settings,
            warnings,
        )

    def domains(self, store: Store) -> list[ResolvedDomain]:
        pool = self.arena.pool.clear() if self.answers is None else self.arena.pool
        return resolve_domains(self.settings, self.battles, pool, store)

    def within(self, domain: ResolvedDomain, run: Run, targets: Sequence[Target] = ()) -> Self:
        """With the votes and the pool of one domain. `targets` are tried before any opponent."""
        rating, warnings = self.settings.rating, list(self.warnings)
        arena = replace(self.arena, votes=domain.votes_in(self.arena.votes))
        if prompts := domain.own_prompts:
            opponents = [opponent.suited_to(arena.pool) for opponent in self.opponents]
            if not all(opponent.recorded for opponent in opponents):
                suited = [target.suited_to(arena.pool) for target in targets]
                try_own_prompts(prompts, [*suited, *opponents], run)
                for judge in self.named if has_text(arena.pool) else ():
                    try_judge(judge, single_turn(arena.pool), run, "calibration")
                    judge.close()
            answers = own_answers(prompts, self.answers, opponents, run)
            arena = arena.replaying(self.spool.keep(answers), rating)
            warnings = list(_unused_answers(answers, arena))
        else:
            arena = replace(arena, pool=domain.of(arena.pool))
        readers = [judge for judge in self.named if judge.reads_text]
        if readers and not has_text(arena.pool):
            raise InputError(
                f"The votes have no text for the judge {readers[0].name} to read. Give the "
                "incumbents' responses with --answers, or votes with prompt, response_a and "
                "response_b."
            )
        if domain.name and arena.pool.height and single_turn(arena.pool).is_empty():
            arena = arena.with_first_turns(rating, self.spool)
            warnings.append(
                "This domain has no single-turn battle, so the judge reads the first turns of its "
                "conversations, and is calibrated on the human votes about the whole of them."
            )
        listed = map(self.families.lists, models_in(self.arena.votes))
        if (file := self.settings.families) and not any(listed):
            warnings.append(
                f"{file} names no model of the votes, so families are guessed. Use the names that "
                "the votes use."
            )
        return replace(self, arena=arena, warnings=[*self.left_out, *warnings])

    @property
    def named(self) -> list[Judge]:
        return NamedJudges(self.named_judge, self.other_judges).given

    @cached_property
    def barred(self) -> TrainingData:
        """The prompts that no target gets, whoever is hidden."""
        default = [] if self.named_judge else [self._default_learns]
        return reduce(or_, [*default, *(judge.training_data for judge in self.named)])

    def judges_without(self, hidden: frozenset[str], store: Store) -> list[Refittable]:
        like = self._default_learns if hidden and self.named_judge is None else None
        return self.judges_knowing(~involves(hidden), store, like)

    @cached_property
    def _default_learns(self) -> TrainingData:
        return _unreserved(self._training_set, self._default_training())

    @cached_property
    def _training_set(self) -> TrainingSet:
        return _indexed(self.battles)

    def judges_knowing(
        self, known: pl.Expr, store: Store, like: TrainingData | None = None
    ) -> list[Refittable]:
        """Each judge, trained on the `known` battles alone where it can be, and how to refit it."""
        judges = (self.named_judge, *self.other_judges)
        return [Refittable(*self._knowing(judge, known, store, like)) for judge in judges]

    def _knowing(
        self, judge: Judge | None, known: pl.Expr, store: Store, like: TrainingData | None
    ) -> tuple[Judge, Refit | None]:
        if judge is None:
            refit = self._light_refit(known, self._default_training(), store, like)
            return _fitted(refit), refit
        if not (isinstance(judge, TrainedJudge) and judge.card.backbone == LIGHT):
            return judge, None
        if len(set(judge.card.settings.source_weights)) > 1:
            return judge, None  # these votes do not say which source each came from
        learned = self._learned_by(judge)
        if learned.height < _ENOUGH_TO_REFIT * judge.card.training_battles:
            return judge, None
        settings = judge.card.settings.model_copy(update={"source_weights": (), "update": None})
        refit = self._light_refit(known, settings, store, judge.training_data, judge.seen.votes)
        unknown = models_in(self.battles) - models_in(self.battles.filter(known))
        knows_too_much = learned.filter(known).height < learned.height or bool(
            unknown & judge.training_data.models
        )
        return _fitted(refit) if knows_too_much else judge, refit

    def _light_refit(
        self,
        known: pl.Expr,
        settings: TrainSettings,
        store: Store,
        like: TrainingData | None,
        learned: ArrayLike = (),
    ) -> Refit:
        """Refits on the battles that `like` covers, or else on a fresh split.

        Votes that came after the `learned` ones stay out, so that the next night needs no new fit.
        """
        battles = self.battles.drop_nulls("key_a")
        wanted = battles.with_columns(known=known)["known"]
        battles = battles.filter(wanted)
        if battles.is_empty():
            return lambda _: None
        index = self._training_set.index.filter(wanted).drop("row").with_row_index("row")
        data = TrainingSet(index, lambda: battles.iter_slices(SLICE_ROWS))
        if like is None:
            index = with_splits(data.index, settings)
        else:
            covered = like.covers(battles).to_numpy()
            same = covered & np.isin(vote_ids(data.index), learned)
            # Another export of the same votes may give them other times or counts.
            covered = same if same.sum() >= _ENOUGH_TO_REFIT * covered.sum() else covered
            split = pl.when(pl.Series(covered)).then(pl.lit("train")).otherwise(pl.lit("test"))
            index = data.index.with_columns(split=split.cast(SPLIT))
        return LightRefit(replace(data, index=index), settings, store)

    def barring_held_out(self, barred: TrainingData, hidden: frozenset[str]) -> TrainingData:
        """And the prompts that a trained judge would have learned, had it not held these out."""
        today = Names(self.settings.reading)
        for card in (judge.card for judge in self.named if isinstance(judge, TrainedJudge)):
            held_out = hidden.intersection(map(today, card.held_out_models))
            own = self.battles.filter(involves(held_out))
            if card.settings.reserve and has_text(own) and own["key_a"].count():
                split = TrainSettings(reserve=card.settings.reserve, seed=card.settings.seed)
                barred |= TrainingData(prompts=_unreserved(_indexed(own), split).prompts)
        return barred

    def _default_training(self) -> TrainSettings:
        asked, run_code = self.settings, bool(self.settings.judge_settings.run_code)
        return TrainSettings(seed=asked.seed, arena=asked.arena, run_code=run_code)

    def _learned_by(self, judge: Judge) -> pl.DataFrame:
        if not has_text(self.battles):
            return self.battles.clear()
        battles = self.battles.drop_nulls("key_a")
        return battles.filter(judge.training_data.covers(battles))


def _check_start_without_votes(settings: PlacementSettings, judges: NamedJudges) -> None:
    if settings.board is None:
        raise InputError(NO_VOTES)
    needed = {
        "--answers, the incumbents' responses": settings.answers,
        "a --judge, as there is nothing to train one on": judges.first,
    }
    if missing := [what for what, given in needed.items() if not given]:
        raise InputError(f"Without votes, --board also takes {' and '.join(missing)}. Add that.")
    of_votes = {
        "--anchor": settings.rating.anchor,
        "--style-control": settings.rating.style_control,
        "--human-votes": getattr(settings, "human_votes", 0),
        "--domain": any(not has_own_prompts([domain]) for domain in settings.domains),
        "a column: judge": any(isinstance(judge, ColumnJudge) for judge in judges.given),
    }
    if refused := [what for what, given in of_votes.items() if given]:
        raise InputError(
            f"There are no votes for {refused[0]} to work on. Leave it out: the board, and its "
            "--board-category, say what the scores mean."
        )


def refuse_link(votes: Sources, settings: PlacementSettings, verb: str) -> None:
    if settings.board and source_names(votes):
        raise InputError(
            f"For `{verb}`, --board takes the place of votes. Leave one of them out. To show "
            "scores from votes on a published scale, give --board to `rank`."
        )


def given_families(settings: PlacementSettings) -> Families:
    return Families(read_families(settings.families, settings.reading) if settings.families else {})


def _opponents(settings: PlacementSettings, on_board: set[str]) -> list[Target]:
    if settings.opponents and not has_own_prompts(settings.domains):
        raise InputError("Opponents answer your own prompts. Add --domain prompts:FILE.")
    opponents = open_targets(settings.opponents, settings.reading)
    if unvoted := [opponent.name for opponent in opponents if opponent.name not in on_board]:
        closest = difflib.get_close_matches(unvoted[0], on_board, 1, 0)[0]
        raise InputError(
            f"The opponent {unvoted[0]} has no human votes. Give it its name on the board, as in "
            f"--opponent {closest}=TARGET."
        )
    return opponents


def _indexed(battles: pl.DataFrame) -> TrainingSet:
    return index_battles([lambda: battles.drop_nulls("key_a").iter_slices(SLICE_ROWS)])


def _unreserved(data: TrainingSet, settings: TrainSettings) -> TrainingData:
    return training_data_of(with_splits(data.index, settings))


def _fitted(refit: Refit) -> Judge:
    if judge := refit(frozenset()):
        return judge
    raise InputError(
        "No battle with text is left to train the judge on, once the reserved prompts and the "
        "models to be placed are set aside. Give more votes, or name a judge with --judge."
    )


def _voted(
    votes: Sources,
    reading: Reader,
    judges: NamedJudges,
    settings: PlacementSettings,
    tags: Mapping[str, Tagger],
    spool: Spool,
) -> pl.DataFrame:
    """With the verdicts of any judges that are columns of the votes."""
    recorded = [judge for judge in judges.given if isinstance(judge, ColumnJudge)]
    if recorded and (settings.answers or has_own_prompts(settings.domains)):
        raise InputError(
            f"{recorded[0].name} holds verdicts on the voted battles, and cannot judge other "
            "answers. Leave --answers out, or choose another judge."
        )
    keep = [judge.column for judge in recorded]
    battles = load_votes(votes, reading, keep=keep, tags=tags, spool=spool, prompts=True).table()
    for judge in recorded:
        if judge is not judges.first:
            judge.read_into += f".{judge.column}"
        raw = battles[f"raw.{judge.column}"].alias(judge.column)
        verdicts = read_verdicts(raw).alias(judge.read_into)
        battles = battles.with_columns(verdicts).drop(f"raw.{judge.column}")
    return battles


def _lacking(answers: pl.DataFrame, battles: pl.DataFrame) -> Iterator[str]:
    for kind, plural in (("image", "images"), ("tests", "tests")):
        voted, recorded = battles["conversation_b"].drop_nulls(), answers["conversation"]
        if holds(voted, kind).any() and not holds(recorded, kind).any():
            yield (
                f"The votes have {plural} and the recorded answers have none, so every answer is "
                f"judged without them. Add the column `{kind}` to the answers."
            )


def _unused_answers(answers: pl.DataFrame, arena: Arena) -> Iterator[str]:
    if failed := int(answers["failed"].sum()):
        yield f"{failed:,} of {answers.height:,} recorded answers had failed, and were left out."
    paired = models_in(arena.pool)
    if unused := sorted(set(answers["model"].drop_nulls().unique()) - paired):
        yield (
            "These models' answers were not used, as they are not in the votes or share no prompt "
            f"with one that is: {', '.join(unused)}."
        )
