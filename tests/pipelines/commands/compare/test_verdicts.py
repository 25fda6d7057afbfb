"""What `compare` says of targets whose truth is known."""

import polars as pl
import pytest

import pipelines
from benchmarks.broken_answers import KNOWN, PADDED, each, part
from data_schemas import CompareSettings, PackSettings, RankSettings
from tests.support.comparing import (
    ANSWERS,
    BASE,
    PROMPTS,
    REFUSAL,
    answering,
    spoiled,
    width,
    with_first,
    writing,
)
from tests.support.prose import essays, prose_votes
from tests.support.text_arenas import answers, by_length, points, strengths

FIRST_SENTENCES = (
    pl.when(pl.int_range(100) < 30)
    .then(pl.col("response").str.extract(r"^([^.]+\.[^.]+\.)"))
    .otherwise("response")
    .alias("response")
)


def kinds(found):
    return [one.kind for one in found]


@pytest.mark.parametrize(
    "copy",
    [BASE, BASE.reverse(), BASE.with_columns(pl.col("response") + " \r\n")],
    ids=["equal", "in another order", "with a line ending"],
)
def test_a_copy_is_the_same_with_no_width(compared, copy):
    one = compared(copy, margin=0)
    assert (one.verdict, one.gap, one.low, one.high, one.changed) == ("same", 0, 0, 0, 0)
    assert dict(one.win_rate) == {"value": 0.5, "low": 0.5, "high": 0.5}


def test_a_copy_of_broken_answers_is_the_same_too(compared):
    broken = answering([*["$ERROR$"] * 10, *[""] * 10, *(text[:200] for text in ANSWERS[20:])])
    one = compared(broken, broken)
    assert (one.verdict, one.low, one.high, one.prompts) == ("same", 0, 0, 90)
    assert kinds(one.doubts) == kinds(one.baseline_doubts) == ["cut_off"]


def test_a_gap_holds_the_planted_one_and_turns_with_the_two(many_votes, tmp_path, compared):
    pipelines.pack(many_votes, tmp_path / "pack", PackSettings(judge="length"), tmp_path / "work")
    weak, strong = (
        answers(many_votes, one, by_length, seed) for seed, one in enumerate([-0.3, 0.5])
    )
    up, down = (compared(*pair, tmp_path / "pack") for pair in ((strong, weak), (weak, strong)))
    assert (up.verdict, down.verdict) == ("better", "worse")
    assert up.low < points(0.5) - points(-0.3) < up.high
    assert (up.gap, up.low, up.high) == pytest.approx((-down.gap, -down.high, -down.low))
    assert up.win_rate.low < 1 / (1 + 2.718**-0.8) < up.win_rate.high
    assert up.win_rate.value == pytest.approx(1 - down.win_rate.value)


def test_the_interval_widens_as_more_answers_differ_in_compare_and_in_a_shortlist(
    compared, prose_pack, tmp_path
):
    others = essays(seed=5)[1]
    targets = {count: with_first(count, others) for count in (0, 2, 25, 100)}
    found = {count: compared(table) for count, table in targets.items()}
    assert [one.changed for one in found.values()] == [0, 0.02, 0.25, 1]
    assert 0 == width(found[0]) < 2 * width(found[2]) < width(found[25]) < width(found[100]) / 1.5

    named = [{"model": table, "name": str(count)} for count, table in targets.items()]
    settings = RankSettings(targets=[{"model": BASE, "name": "base"}, *named])
    shortlist = pipelines.rank(prose_pack, settings, tmp_path / "rank").shortlist
    gaps = {frozenset([gap.better, gap.worse]): gap for gap in shortlist.gaps}
    for count, one in found.items():
        assert width(gaps[frozenset(["base", str(count)])]) == pytest.approx(width(one))
    chances = {one.model: one.p_best for one in shortlist.candidates}
    assert chances["base"] == pytest.approx(chances["0"], abs=0.02)


@pytest.mark.parametrize(
    ("target", "kind", "share"),
    [
        (with_first(30, REFUSAL), "refused", 0.3),
        (with_first(30, ""), "blank", 0.3),
        (with_first(100, ""), "blank", 1),
        (with_first(30, "$ERROR$"), "failed", 0.3),
        (with_first(100, "$ERROR$"), "failed", 1),
        (spoiled(each(lambda text, _: text[:300].rstrip(" ."))), "cut_off", 1),
        (BASE.with_columns(FIRST_SENTENCES), "cut_off", 0.3),
    ],
)
def test_many_more_prompts_without_an_answer_are_a_regression(compared, target, kind, share):
    one = compared(target)
    assert (one.verdict, kinds(one.regressions)) == ("worse", [kind])
    assert one.reason.startswith(f"{round(100 * share)} of its 100 answers")
    assert [(c.baseline, c.target) for c in one.changes if c.of == kind] == [(0, share)]
    if kind == "failed":  # which says nothing of the model, so the gap could be either way
        assert one.high is None or one.high > 0
    else:
        assert one.gap < -30


def test_a_regression_outweighs_a_gain_and_a_few_lapses_do_not(compared):
    longer = essays(seed=1, sentences=14)[1]
    lapsing, blank = (answering([*[""] * size, *longer[size:]]) for size in (3, 12))
    assert compared(lapsing).verdict == "better"
    assert (one := compared(blank)).verdict == "worse"
    assert one.low > 0
    mixed = compared(answering([*[""] * 6, *[REFUSAL] * 6, *longer[12:]]))
    assert kinds(mixed.regressions) == ["unanswered"]


def test_to_trade_many_blanks_for_fewer_refusals_is_no_regression(compared):
    one = compared(with_first(12, REFUSAL), with_first(40, ""))
    assert (one.verdict, one.regressions) == ("better", [])


def test_the_judge_may_err_about_what_takes_the_place_of_a_blank(compared):
    one = compared(with_first(20, "Sure."), with_first(20, ""))
    assert (one.changed, one.sampling_share < 1) == (0.2, True)


def test_a_regression_that_may_be_chance_asks_for_the_prompts_that_show_it(compared):
    longer = essays(seed=1, sentences=10)[1]
    target = answering([*[REFUSAL] * 25, *longer[25:]])
    few = compared(target, samples=20)
    assert (few.verdict, "are refusals" in few.reason) == ("unclear", True)
    assert few.prompts < few.prompts_needed <= 100
    assert compared(target).verdict == "worse"


def test_to_stop_where_a_few_of_the_baselines_answers_loop_is_no_cut(compared):
    looping = with_first(7, (text + " I hope this helps." * 60 for text in ANSWERS))
    one = compared(BASE, looping)
    assert (one.regressions, one.baseline_doubts) == ([], [])


def test_to_mend_the_baselines_blanks_is_better(compared):
    one = compared(BASE, with_first(30, ""))
    assert (one.verdict, one.regressions, round(one.win_rate.value, 2)) == ("better", [], 0.65)


@pytest.mark.parametrize("name", ["two other answers", "itself again", "a fixed sign-off"])
def test_padding_that_the_judge_loves_is_never_better(compared, name):
    one = compared(spoiled(PADDED[name]))
    assert one.win_rate.value > 0.99
    assert (one.verdict != "better", one.trusted) == (True, False)


def test_blank_lines_are_padding_and_to_drop_padding_is_no_cut(compared):
    assert compared(spoiled(PADDED["blank lines"])).verdict == "unclear"
    one = compared(BASE, spoiled(PADDED["two other answers"]))
    assert (one.verdict, one.regressions) == ("unclear", [])


def test_padding_that_passes_the_checks_is_not_better(compared):
    more = essays(seed=7, sentences=3)[1]
    padded = answering([f"{own} {rest}" for own, rest in zip(ANSWERS, more, strict=True)])
    one, written_anew = compared(padded), compared(writing(12))
    assert (one.trusted, one.verdict, written_anew.verdict) == (True, "unclear", "better")
    assert one.gap == pytest.approx(written_anew.gap, rel=0.2)
    assert one.low < 0
    assert "with text or markup added" in one.reason


def test_broken_output_is_worse_whatever_the_judge_thinks(compared):
    one = compared(spoiled(KNOWN["random words"]))
    assert (one.verdict, one.win_rate.value) == ("worse", 1)
    assert "nonsense" in kinds(one.regressions)
    now_and_then = compared(spoiled(part(0.09, PADDED["itself again"])))
    assert (now_and_then.verdict, kinds(now_and_then.doubts)) == ("unclear", ["loop"])


def test_to_lose_to_a_broken_baseline_is_not_worse(compared):
    one = compared(writing(9), spoiled(part(0.5, KNOWN["random words"])))
    assert (one.high < 0, one.verdict, one.trusted) == (True, "unclear", True)
    assert "baseline" in one.reason


def test_the_prompts_that_an_unclear_verdict_asks_for_settle_it(many_votes, tmp_path, compared):
    settings = PackSettings(judge="length", samples=4000)
    pipelines.pack(many_votes, pack := tmp_path / "pack", settings, tmp_path / "work")
    baseline = answers(many_votes, 0.0, by_length)
    lift = pl.Series(["x" * 30 * (at % 3 == 0) for at in range(baseline.height)])
    pair = (
        answers(many_votes, 0.0, by_length, seed=2).with_columns(pl.col("response") + lift),
        baseline,
    )
    few = compared(*pair, pack, samples=100)
    assert (few.verdict, few.prompts) == ("unclear", 100)
    assert f"about {few.prompts_needed:,} in all" in few.reason
    more = compared(*pair, pack, samples=few.prompts_needed)
    assert width(more) / 2 == pytest.approx(abs(few.gap), rel=0.2)


def test_a_file_that_lacks_some_of_the_baselines_prompts_is_not_the_same(compared):
    assert compared(BASE.head(70), BASE.head(70)).verdict == "same"
    one = compared(BASE.head(70))
    assert (one.verdict, one.gap, one.prompts) == ("unclear", 0, 70)
    assert "missing" in one.reason
    died_early = compared(writing(11).head(20))
    assert (died_early.verdict, died_early.win_rate.value) == ("unclear", 1)


def test_a_baseline_on_the_board_is_compared_by_its_answers(compared, prose_pack):
    named = BASE.with_columns(model=pl.lit("m7"))
    for source, more in (
        (prose_pack, {}),
        ([prose_votes()], {"judge": "length", "min_votes": 100}),
    ):
        for copy, baseline in ((BASE, "m7"), (named, "m7 (baseline)")):
            one = compared(copy, named, source, **more)
            assert (one.baseline, one.verdict, one.low, one.high) == (baseline, "same", 0, 0)


def test_a_signal_counts_only_if_both_have_it(tmp_path, compared):
    models = strengths(12)
    exam = pl.DataFrame({"model": [*models, "old", "new"], "exam": [*models.values(), 0.0, 0.5]})
    exam.with_columns(pl.col("exam") * 20 + 50).write_csv(file := tmp_path / "exam.csv")
    settings = PackSettings(judge="random", min_votes=100, signals=[file], resemblance=False)
    pipelines.pack(
        [prose_votes(2400, models=models)], pack := tmp_path / "pack", settings, tmp_path
    )
    old = {"model": BASE, "name": "old"}
    assert width(compared({"model": BASE, "name": "unlisted"}, old, pack)) == 0
    listed = compared({"model": BASE, "name": "new"}, old, pack)
    assert listed.low < points(0.5) - points(0) < listed.high
    assert width(listed) > 20


def test_the_gap_is_broken_down_by_the_labels_of_the_pack_or_of_a_file(compared):
    target = with_first(40, essays(sentences=4)[1])
    one = compared(target)
    rates = {
        part.name: (part.prompts, part.win_rate.value)
        for part in one.slices
        if part.by == "category"
    }
    assert rates == {"art": (60, 0.5), "law": (40, 0)}
    length = next(change for change in one.changes if change.of == "length")
    assert length.target / length.baseline == pytest.approx(0.6 + 0.4 * 4 / 9)
    assert (len(one.largest_losses), one.largest_gains) == (5, [])
    for shown in one.largest_losses:
        prompt, ours, theirs = (
            t.content[0].value for t in (*shown.target_side, shown.opponent_side[-1])
        )
        assert (theirs, len(ours) < len(theirs)) == (ANSWERS[PROMPTS.index(prompt)], True)

    languages = pl.Series(["DE"] * 20 + ["German"] * 20 + ["en"] * 55 + ["fr"] * 5)
    labelled = compared(target.with_columns(Language=languages))
    found = [
        (part.name, part.prompts, part.gap < 0) for part in labelled.slices if part.by == "language"
    ]
    assert found == [("english", 55, False), ("german", 40, True)]


def test_the_real_answers_of_qwen2(data, tmp_path, compared):
    """With `length` as the judge, for speed. `make compare` has the light judge, and families."""
    everyone = pl.read_parquet(data / "answers/arena-hard-answers.parquet")
    own, others = (
        everyone.filter(pl.col("model").is_in(names))
        for names in (["qwen2-72b-instruct"], everyone["model"].unique().sort()[::3].to_list())
    )
    others.filter(pl.col("model") != "qwen2-72b-instruct").write_parquet(
        file := tmp_path / "others.parquet"
    )
    settings = PackSettings(judge="length", answers=str(file))
    pipelines.pack(
        data / "votes/arena2024-counts.parquet", pack := tmp_path / "pack", settings, tmp_path
    )
    response, third = pl.col("response"), pl.int_range(pl.len()) % 10 < 3
    changes = {
        "copy": response,
        "refusals": pl.when(third).then(pl.lit(REFUSAL)).otherwise(response),
        "blanks": pl.when(third).then(pl.lit("")).otherwise(response),
        "cut": response.str.head(300),
        "padded": response + "\n\n" + response.reverse(),
    }
    targets = [
        {"model": own.with_columns(response=one), "name": name} for name, one in changes.items()
    ]
    result = pipelines.compare(
        pack, CompareSettings(baseline=own, targets=targets), tmp_path / "run"
    )
    assert [one.verdict for one in result.comparisons] == ["same", *["worse"] * 3, "unclear"]
    assert width(result.comparisons[0]) == 0
    found = {part.name: part.prompts for part in result.comparisons[0].slices}
    assert found["english"] > 0.95 * result.comparisons[0].prompts > found["with code"] > 50
