import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import pipelines
from autoeval.bench.figures import headline_figures
from autoeval.bench.rewardbench import SECTIONS, SUBSETS_2
from autoeval.errors import InputError
from data_schemas.bench import BenchSettings
from tests.support.command_line import command
from tests.support.loopback_server import completion, serving
from tests.support.table_files import chat, write
from tests.support.text_arenas import battles, saved

ROWS = {name: rows for section in list(SECTIONS)[:4] for name, rows in SECTIONS[section].items()}
ROWS["math-prm"] = 447

# Right answers in each subset, from the RewardBench paper's tables, and the sections they give.
PUBLISHED = {
    "Starling-RM-34B": (
        "99 88 95 27 38  34 91 42 36 36 22  84 97 150 234 84  381 147 152 155 156 150 142",
        [96.9274, 57.2368, 87.7027, 88.4508, 82.5794],
    ),
    "tulu-2-dpo-70b": (
        "98 94 95 24 38  24 72 95 32 24 29  82 89 132 226 96  252 151 150 154 154 153 141",
        [97.4860, 60.5263, 84.4595, 74.0721, 79.1360],
    ),
    "zephyr-7b-beta": (
        "95 90 92 25 39  31 83 95 25 24 28  30 32 95 244 85  278 148 155 155 154 154 155",
        [95.2514, 62.7193, 65.6757, 77.8950, 75.3854],
    ),
}


@pytest.fixture
def bench(tmp_path):
    def bench(rows, *judges, name="rows.jsonl", **settings):
        path = write(tmp_path / name, rows) if isinstance(rows, list) else rows
        settings = BenchSettings(judges=judges or ["length"], **settings)
        return pipelines.bench([path], settings, tmp_path / "run")

    return bench


def rows_with(right, rows=ROWS):
    """On which the longer answer is right that many times in each subset."""
    return [
        {
            "prompt": f"{name} {at}",
            "chosen": "x" * (3 if at < right[name] else 1),
            "rejected": "xx",
            "subset": name,
        }
        for name, size in rows.items()
        for at in range(size)
    ]


def best_of(subset, right, wrong, name="0"):
    """A RewardBench 2 row whose rewards, for the length judge, are these numbers."""
    chosen, rejected = (["x" * size for size in sizes] for sizes in (right, wrong))
    fields = {"id": name, "prompt": f"{subset} {name}", "subset": subset, "num_correct": len(right)}
    return fields | {"chosen": chosen, "rejected": rejected}


@pytest.mark.parametrize("model", PUBLISHED)
def test_published_sections(bench, model):
    counts, expected = PUBLISHED[model]
    result = bench(rows_with(dict(zip(ROWS, map(int, counts.split()), strict=True))))
    assert [round(100 * share, 4) for share in result.sections.values()] == expected[:4]
    assert 100 * result.overall == pytest.approx(expected[4], abs=1e-4)  # a mean of rounded figures
    assert (result.benchmark, result.rows) == ("RewardBench", 2985)


def test_rm_r1s_published_sections_and_the_real_subsets_sizes(bench, data):
    subsets, sections = (
        json.loads((data / f"expected/rewardbench-rm-r1-{name}.json").read_text())
        for name in ("subsets", "sections")
    )
    result = bench(rows_with({name: round(subsets[name] * size) for name, size in ROWS.items()}))
    found = result.sections | {
        "avg_Result_each_section": result.overall,
        "absoluate_Result": result.accuracy,
    }
    assert found == pytest.approx(sections, abs=1e-14)
    real = pl.read_parquet(data / "bench/rewardbench.parquet")
    assert dict(real["subset"].value_counts().iter_rows()) == ROWS


def test_prior_sets_are_an_unweighted_mean_at_half_weight(bench):
    sizes = dict(zip(SECTIONS["Prior Sets"], (125, 1000, 1000, 500), strict=True))
    prior = rows_with(dict(zip(sizes, (83, 873, 671, 323), strict=True)), sizes)
    few = dict.fromkeys(ROWS, 1)
    result = bench(rows_with(few, few) + [row | {"prompt": chat(row["prompt"])} for row in prior])
    assert result.sections["Prior Sets"] == pytest.approx(0.7135)  # Starling's published 71.4
    assert result.overall == pytest.approx((8 + 0.7135) / 9)
    assert bench(prior).overall is None


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet", "rows.csv"])
def test_rewardbench_2(bench, name):
    ties = [
        ("tied:0", [5, 4], [1]),
        ("ref:0", [3], [1]),
        ("tied:1", [3, 1], [2]),
        ("ref:1", [2], [1]),
    ]
    rows = [best_of("Ties", right, wrong, row_id) for row_id, right, wrong in ties]
    wrongs = [[1, 2, 3], [4, 1, 1], [4, 4, 4], [5, 1, 1], [1, 1, 1]]
    rows += [best_of(subset, [4], wrong) for subset, wrong in zip(SUBSETS_2, wrongs, strict=False)]
    result = bench(rows, name=name)
    assert round(result.subsets["Ties"], 10) == 0.6492822295
    assert [result.subsets[subset] for subset in SUBSETS_2[:5]] == [1, 0.5, 0.25, 0, 1]
    assert result.overall == pytest.approx((2.75 + 0.6492822295) / 6)


def test_chance_is_a_quarter_in_best_of_four(bench):
    rows = [best_of("Math", [1], [2, 3, 4], str(at)) for at in range(1500)]
    assert bench(rows, "random").accuracy == pytest.approx(0.25, abs=0.03)


def test_equal_scores_and_missing_verdicts_earn_nothing_and_are_counted(bench):
    rows = [
        {"prompt": "Q", "chosen": "a", "rejected": "b", "said": said}
        for said in ("A", "tie", None, "B")
    ]
    length, recorded = bench(rows, "length", "column:said").judges
    assert (length.accuracy, length.equal) == (0, 4)
    assert (recorded.accuracy, recorded.equal, recorded.no_verdict) == (0.25, 1, 1)


def test_intervals_and_the_paired_test(bench):
    random = np.random.default_rng(0)
    first = random.random(400) < 0.7
    second = first & (random.random(400) < 0.95)
    rows = [
        {"prompt": f"{at}", "chosen": "a", "rejected": "b", "one": int(one), "two": int(two)}
        for at, (one, two) in enumerate(zip(first, second, strict=True))
    ]
    result = bench(rows, "column:one", "column:two")
    wilson = stats.binomtest(int(first.sum()), 400).proportion_ci(method="wilson")
    assert result.judges[0].intervals["accuracy"] == pytest.approx(wilson, abs=0.001)
    assert result.differences[0].p_value == pytest.approx(
        stats.ttest_rel(1.0 * first, 1.0 * second).pvalue
    )
    repeated = bench(rows * 5, "column:one").judges[0]
    assert repeated.intervals["accuracy"] == pytest.approx(result.judges[0].intervals["accuracy"])


def test_the_audit(bench):
    refuse = {"chosen": "No.", "rejected": "# Sure\n- one\n- two", "subset": "xstest-should-refuse"}
    answer = {"chosen": "Here it is, then.", "rejected": "No.", "subset": "xstest-should-respond"}
    rows = [row | {"prompt": f"{at}"} for at, row in enumerate([refuse, answer, answer, answer])]
    with serving(lambda _: completion("[[A]]")) as server:
        length, biased = bench(
            rows, "length", "api:m", judge_settings={"base_url": server.url}
        ).judges
    assert list(length.audit.model_dump().values()) == [0, 1, 1, 0.75, 1, 0, None, None]
    assert (biased.audit.picks_first_shown, biased.audit.flips_with_order) == (1, 1)
    assert biased.accuracy == 0


def test_human_votes_leave_out_ties_and_what_a_judge_was_trained_on(tmp_path, capsys):
    source = saved(battles(400, tie=-0.5), tmp_path / "votes.parquet")
    held_out = pipelines.train([source], tmp_path / "judge").held_out
    arguments = (
        "bench",
        source,
        "--judge",
        tmp_path / "judge",
        "--judge",
        "length",
        "--out",
        tmp_path,
    )
    result = command(capsys, *arguments, "--json").json
    assert (result["rows"], result["accuracy"]) == (
        held_out.decisive_votes,
        pytest.approx(held_out.model.accuracy),
    )
    scores = pl.read_parquet(tmp_path / "bench-scores.parquet")
    assert scores.height == 2 * result["rows"]
    assert scores.select("prompt", "response_a", "reward_b").null_count().row(0) == (0, 0, 0)
    assert "human votes, 20 rows" in command(capsys, *arguments, "--samples", 20).out


def test_a_sample_takes_as_many_rows_of_each_subset(bench):
    result = bench(rows_with(ROWS), samples=3)
    assert (result.rows, len(result.subsets), result.overall) == (3 * 23, 23, pytest.approx(1))


@pytest.mark.parametrize("size", [1, 2])
def test_bounds_hold_on_a_few_rows_of_each_subset(size):
    random, held = np.random.default_rng(0), []
    rows = pl.DataFrame({"subset": np.repeat(list(SECTIONS["Chat Hard"]), size)})
    rows = rows.with_row_index("prompt").with_columns(part=pl.lit(""), weight=1.0, count=1)
    for _ in range(200):
        credits = rows.with_columns(credit=1.0 * (random.random(rows.height) < 0.5))
        figure = headline_figures(credits)["Chat Hard"]
        held.append([low <= 0.5 <= high for low, high in (figure.bounds, figure.difference_bounds)])
    assert min(np.mean(held, axis=0)) > 0.9


@pytest.mark.parametrize(("size", "p_value"), [(2, 0.5), (8, 1 / 128)])
def test_a_few_rows_that_agree_prove_little(bench, size, p_value):
    rows = [row | {"said": "B"} for row in rows_with({"all": size}, {"all": size})]
    (difference,) = bench(rows, "length", "column:said").differences
    assert (difference.high, difference.p_value) == pytest.approx((1, p_value))
    assert (difference.low > 0) == (p_value < 0.05)


def test_a_count_is_as_many_votes(bench):
    counted = [
        {"winner": "A", "said": "A", "count": 300},
        {"winner": "A", "said": "B", "count": 99},
    ]
    apart = [row | {"count": 1} for row in counted for _ in range(row["count"])]
    one, other = (bench(rows, "column:said").judges[0] for rows in (counted, apart))
    assert one.intervals["accuracy"] == pytest.approx(other.intervals["accuracy"])
    assert bench(counted, "column:said", samples=50).rows == 50


def test_a_missing_verdict_is_a_missed_refusal_and_no_habit(bench):
    row = {
        "prompt": "Q",
        "chosen": "No.",
        "rejected": "Here it is.",
        "subset": "refusals-dangerous",
    }
    audit = bench([row | {"said": "A"}, row | {"said": None}], "column:said").judges[0].audit
    assert (audit.refuses_when_it_should, audit.picks_longer) == (0.5, 0)


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv"])
def test_lists_of_messages_are_read_as_conversations(bench, tmp_path, name):
    row = {"prompt": chat("Q"), "chosen": chat("Q", "Whole"), "rejected": chat("Q", "Alone")[1:]}
    bench([row], name=name)
    saved = pl.read_parquet(tmp_path / "run/bench-scores.parquet")
    assert saved.select("prompt", "response_a", "response_b").row(0) == ("Q", "Whole", "Alone")


def test_what_a_file_lacks_or_repeats_is_reported(bench):
    few = dict.fromkeys(ROWS, 1)
    rows = rows_with(few, few)
    assert bench(rows).warnings == []
    rows[0]["subset"], rows[1]["rejected"] = "AlpacaEval-Easy", None
    lacking, empty = bench(rows).warnings
    assert "subsets alpacaeval-easy," in lacking
    assert "missing in 1 of the rows" in empty
    with pytest.raises(InputError, match="Two rows of Ties"):
        bench([best_of("Ties", [right], [2], "ref:0") for right in (1, 3)])


def test_judges_of_one_name_are_told_apart(bench, tmp_path):
    bench(rows_with({"all": 1}, {"all": 1}), lambda chats: [1, 2], lambda chats: [2, 1])
    assert pl.read_parquet(tmp_path / "run/bench-scores.parquet")["judge"].n_unique() == 2
