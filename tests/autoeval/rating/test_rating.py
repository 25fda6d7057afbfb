import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings as hypothesis_settings, strategies as st
from scipy.special import expit, logit

from autoeval.errors import InputError, RunError
from autoeval.rating import POINTS_PER_LOGIT, bradley_terry, matrices
from autoeval.rating.bradley_terry import Votes
from autoeval.rating.ratings import rate
from data_schemas.board import Anchor, RatingSettings
from tests.support.rating_arenas import arena, extended, half_widths, names, table, votes_of

DEFAULT = RatingSettings()
EXACT = RatingSettings(arena_exact=True)
STYLE = RatingSettings(style_control=True)
EFFECTS = [0.8, 0.2, 0, 0.1]
EVERY_KIND = [
    RatingSettings(ci=ci, bootstrap_rounds=10, cluster=cluster, style_control=style, reweight=style)
    for ci in ("sandwich", "bootstrap")
    for cluster in ("auto", "none")
    for style in (False, True)
]


def test_two_models_have_the_textbook_score_and_interval():
    ratings = rate(votes_of(("a", "b", 1.0, 7500), ("a", "b", 0.0, 2500)), DEFAULT)
    gap = 400 * np.log10(3)
    error = POINTS_PER_LOGIT / np.sqrt(10_000 * 0.75 * 0.25) / 2
    assert ratings.scores == pytest.approx([1000 + gap / 2, 1000 - gap / 2], abs=1e-8)
    assert half_widths(ratings) == pytest.approx(1.959964 * error, rel=1e-4)
    assert ratings.variances == pytest.approx(error**2, rel=1e-4)


@pytest.mark.parametrize("settings", EVERY_KIND)
@pytest.mark.parametrize("soft", [False, True])
def test_row_order_and_seats_do_not_matter(settings, soft):
    votes, _ = arena(rows=400, prompts=30, style=EFFECTS, soft=soft)
    votes = extended(votes, ("unbeaten", "m01", 1.0, 4), ("m00", "m01", 0.5, 3))
    random = np.random.default_rng(1)
    other = votes.take(random.permutation(len(votes.a)))
    swap = random.random(len(votes.a)) < 0.5
    other = replace(
        other,
        a=np.where(swap, other.b, other.a),
        b=np.where(swap, other.a, other.b),
        p_a=np.where(swap, 1 - other.p_a, other.p_a),
        style=np.where(swap[:, None], -other.style, other.style),
    )
    assert table(rate(other, settings)) == pytest.approx(table(rate(votes, settings)), abs=1e-6)


@pytest.mark.parametrize(
    "settings", [*EVERY_KIND, EXACT, RatingSettings(arena_exact=True, style_control=True)]
)
def test_a_counted_row_equals_the_repeated_rows(settings):
    votes, _ = arena(rows=200, prompts=30, style=EFFECTS)
    count = np.random.default_rng(1).integers(1, 6, 200)
    votes = replace(votes, cluster=np.where(votes.cluster < 10, -1, votes.cluster))
    counted, repeated = replace(votes, count=count), votes.take(np.repeat(np.arange(200), count))
    assert table(rate(counted, settings)) == pytest.approx(table(rate(repeated, settings)))


@pytest.mark.parametrize("spread", [1, 40])
def test_soft_votes_without_noise_give_back_the_strengths(spread):
    strengths = np.linspace(-spread, spread, 30)
    a, b = np.triu_indices(30, 1)
    votes = Votes(names(30), a, b, expit(strengths[a] - strengths[b]), np.full(len(a), 100))
    assert rate(votes, DEFAULT).scores == pytest.approx(1000 + POINTS_PER_LOGIT * strengths)


def test_soft_votes_keep_their_small_variance():
    votes, _ = arena(soft=True)
    assert half_widths(rate(votes, DEFAULT)) == pytest.approx(
        half_widths(rate(votes, EXACT)), rel=0.02
    )


def test_the_ridge_narrows_a_newcomer_only_under_arena_exact():
    votes, _ = arena(size=20, rows=5000)
    newcomer = [("new", "m10", 1.0, 100), ("new", "m10", 0.0, 100)]
    votes = extended(replace(votes, count=votes.count * 1000), *newcomer)
    honest = 1.96 * POINTS_PER_LOGIT / np.sqrt(200 / 4) * 20 / 21
    assert half_widths(rate(votes, DEFAULT))[-1] == pytest.approx(honest, rel=0.01)
    assert half_widths(rate(votes, EXACT))[-1] < 0.55 * honest


def test_clusters_of_one_vote_change_nothing():
    votes, _ = arena(style=EFFECTS)
    alone = replace(votes, cluster=np.arange(1500) * 10**12 - 5)
    assert table(rate(alone, STYLE)) == pytest.approx(table(rate(votes, STYLE)))


@pytest.mark.parametrize("prompts", [12, 1000])
@pytest.mark.parametrize("option", ["reweight", "style_control"])
def test_working_in_blocks_changes_nothing(monkeypatch, prompts, option):
    votes, _ = arena(prompts=prompts, style=EFFECTS)
    votes = replace(votes, cluster=votes.cluster - 1, count=1 + np.arange(1500) % 7 // 6)
    settings = RatingSettings(**{option: True})
    whole = rate(votes, settings)
    monkeypatch.setattr("autoeval.rating.intervals.BLOCK_ROWS", 200)
    monkeypatch.setattr("autoeval.rating.small_samples._BLOCK", 50)
    monkeypatch.setattr(bradley_terry, "_CACHED_ROWS", 40)
    split = rate(votes, settings)
    assert table(split) == pytest.approx(table(whole), abs=1e-6)
    assert split.effective_votes == pytest.approx(whole.effective_votes)


def test_repeating_a_vote_within_its_cluster_adds_no_certainty():
    votes, _ = arena()
    repeated = replace(votes, count=votes.count * 10, cluster=np.arange(1500))
    assert table(rate(repeated, DEFAULT)) == pytest.approx(table(rate(votes, DEFAULT)))


# Not Arena's style fit: its sandwich leaves out the penalty that its bootstrap includes.
@pytest.mark.parametrize("option", [None, "reweight", "style_control", "arena_exact"])
def test_the_bootstrap_agrees_with_the_sandwich(option):
    votes, _ = arena(prompts=300, style=EFFECTS)
    settings = RatingSettings(bootstrap_rounds=300, **({option: True} if option else {}))
    sandwich = rate(votes, settings)
    bootstrap = rate(votes, settings.model_copy(update={"ci": "bootstrap"}))
    assert bootstrap.scores == pytest.approx(sandwich.scores)
    assert half_widths(bootstrap) == pytest.approx(half_widths(sandwich), rel=0.2)


def test_the_seed_decides_the_bootstrap():
    votes, _ = arena()
    lows = [rate(votes, RatingSettings(ci="bootstrap", seed=seed)).low for seed in (1, 1, 2)]
    assert (lows[0] == lows[1]).all()
    assert (lows[0] != lows[2]).all()


@pytest.mark.parametrize("ci", ["sandwich", "bootstrap"])
@pytest.mark.parametrize("ties", [1, 2])
def test_a_few_ties_give_a_wide_interval_to_that_model_alone(ci, ties):
    votes, _ = arena()
    settings = RatingSettings(ci=ci)
    ratings = rate(extended(votes, ("new", "m02", 0.5, ties)), settings)
    assert half_widths(ratings)[-1] > 600 / ties
    assert "few" in ratings.notes[-1]
    assert half_widths(ratings)[:-1].max() < 1.3 * half_widths(rate(votes, settings)).max()


@pytest.mark.parametrize("ci", ["sandwich", "bootstrap"])
def test_arena_exact_marks_its_falsely_tight_intervals(ci):
    votes = extended(arena()[0], ("new", "m02", 0.5, 1))
    ratings = rate(votes, RatingSettings(arena_exact=True, ci=ci))
    assert ratings.too_narrow.tolist() == [False] * 6 + [True]
    assert "falsely tight" in ratings.notes[-1]


@pytest.mark.parametrize("pairs", [1, 9])
def test_two_boards_joined_by_one_prompt_are_unsure_of_their_gap(pairs):
    bridge = [(f"m0{index // 3}", f"x{index % 3}", 0.5, 50) for index in range(pairs)]
    others = [("x0", "x1", 0.5, 500), ("x1", "x2", 0.5, 500), ("x0", "x2", 0.5, 500)]
    votes = extended(arena(size=3)[0], *others, *bridge)
    cluster = np.where(np.arange(len(votes.a)) < len(votes.a) - pairs, -1, 0)
    assert half_widths(rate(replace(votes, cluster=cluster), DEFAULT)).min() > 150


@pytest.mark.parametrize("ci", ["sandwich", "bootstrap"])
def test_an_anchor_only_shifts(ci):
    votes, _ = arena()
    plain = rate(votes, RatingSettings(ci=ci))
    anchored = rate(votes, RatingSettings(ci=ci, anchor=Anchor(model="m02", score=1114)))
    assert table(anchored) == pytest.approx(table(plain) + 1114 - plain.scores[2])


@pytest.mark.parametrize(
    ("model", "message"), [("unbeaten-7", "closest name is 'unbeaten'"), ("unbeaten", "no finite")]
)
def test_an_unusable_anchor_is_an_error(model, message):
    votes = extended(arena()[0], ("unbeaten", "m01", 1.0, 4))
    with pytest.raises(InputError, match=message):
        rate(votes, RatingSettings(anchor=Anchor(model=model, score=1000)))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("a", "b", 70.0, 1), "70.0"),
        (("a", "b", np.nan, 1), "nan"),
        (("a", "b", 0.5, 0), "count"),
        (("a", "a", 0.5, 1), "'a' meets itself"),
    ],
)
def test_impossible_votes_are_an_error(row, message):
    with pytest.raises(InputError, match=message):
        rate(votes_of(row), DEFAULT)


def test_an_unfinished_fit_is_an_error(monkeypatch):
    monkeypatch.setattr(bradley_terry, "_MAX_STEPS", 2)
    with pytest.raises(RunError, match="did not converge"):
        rate(arena()[0], DEFAULT)


def test_style_control_recovers_planted_strengths_and_effects():
    votes, strengths = arena(rows=50_000, style=EFFECTS)
    truth = 1000 + POINTS_PER_LOGIT * strengths
    ratings = rate(votes, STYLE)
    assert ratings.scores == pytest.approx(truth, abs=8)
    assert ratings.style_logits(np.eye(4)) == pytest.approx(EFFECTS, abs=0.05)
    assert ratings.style_logits(np.zeros((1, 4))) == [0]

    uncontrolled = rate(votes, DEFAULT)
    assert np.abs(uncontrolled.scores - truth).max() > 25
    assert not uncontrolled.style_logits(np.eye(4)).any()


def test_style_control_under_arena_exact_equals_arena_rank():
    """The figures are arena-rank 0.1.1's, from `ask_peer` in benchmarks/arena_rank_parity.py."""
    votes, _ = arena(size=5, rows=400, style=EFFECTS)
    ratings = rate(votes, RatingSettings(arena_exact=True, style_control=True))
    expected = [
        [899.617655, 858.638541, 1060.336731, 1073.964891, 1107.442183],
        [854.582718, 801.884701, 1002.400736, 1034.061643, 1047.189177],
        [944.652592, 915.39238, 1118.272726, 1113.868139, 1167.695189],
    ]
    variances = [527.962323, 838.483097, 873.777297, 414.495977, 945.064065]
    coefficients = [0.039776, 0.000902, -0.008836, 0.005995]
    assert table(ratings) == pytest.approx(np.array(expected), abs=1e-4)
    assert ratings.variances == pytest.approx(variances, abs=1e-3)
    assert ratings.style.coefficients == pytest.approx(coefficients, abs=1e-6)


@pytest.mark.parametrize(
    "useless",
    [
        lambda votes: np.zeros(1500),
        lambda votes: -0.5 * votes.style[:, 0],
        lambda votes: (votes.a == 2) * 1.0 - (votes.b == 2),
        lambda votes: (2 * votes.p_a - 1) * (np.arange(1500) < 5),
    ],
    ids=["never differs", "repeats another", "marks one model", "decides its few votes"],
)
def test_a_feature_that_cannot_be_measured_is_left_out(useless):
    votes, _ = arena(style=[0.8])
    expected = rate(votes, RatingSettings(style_control=True, style_features=("length",)))
    votes = replace(votes, style=np.column_stack([votes.style, useless(votes)]))
    settings = RatingSettings(style_control=True, style_features=("length", "bold"))
    ratings = rate(votes, settings)
    assert ratings.style.fitted.tolist() == [True, False]
    assert table(ratings) == pytest.approx(table(expected))
    assert np.isfinite(table(rate(votes, settings.model_copy(update={"arena_exact": True})))).all()


def test_style_control_without_gaps_is_an_error():
    with pytest.raises(InputError, match="length, headers, bold, lists"):
        rate(arena()[0], STYLE)


OUTSIDERS = {
    "undefeated": [("x", "m01", 1.0, 6), ("m04", "x", 0.0, 3)],
    "winless": [("x", "m01", 0.0, 9)],
    "winless by soft votes": [("x", "m01", 1e-20, 9)],
    "group above": [("x", "y", 0.6, 40), ("x", "m03", 1.0, 12)],
    "group below": [("x", "y", 0.6, 40), ("x", "m03", 0.0, 12)],
    "chain above": [("x", "y", 1.0, 20), ("y", "m03", 1.0, 20)],
    "island": [("x", "y", 0.6, 40)],
}


@pytest.mark.parametrize("case", OUTSIDERS)
@pytest.mark.parametrize("settings", [*EVERY_KIND[:5], EXACT])
def test_outsiders_are_named_and_move_nobody(case, settings):
    votes, _ = arena(rows=300, prompts=50, style=EFFECTS)
    ratings = rate(extended(votes, *OUTSIDERS[case]), settings)
    assert (table(ratings)[:, :6] == table(rate(votes, settings))).all()
    assert ratings.rated.tolist() == [model.startswith("m") for model in ratings.models]

    scores, low, high = table(ratings)[:, 6:]
    above = case == "undefeated" or "above" in case
    assert ((low < scores) & (scores < high)).all()
    assert (np.isfinite(low) == above).all()
    assert (np.isfinite(high) == (not above and case != "island")).all()
    assert np.isinf(ratings.variances[6:]).all()
    assert all(ratings.notes[6:])


def test_an_undefeated_model_has_the_exact_binomial_bound():
    votes = votes_of(("a", "b", 0.5, 10**9), ("a", "x", 0.0, 20))
    bound = 1000 + POINTS_PER_LOGIT * logit(0.025 ** (1 / 20))
    assert rate(votes, DEFAULT).low[2] == pytest.approx(bound, abs=0.01)

    on_one_prompt = rate(replace(votes, cluster=np.array([-1, 0])), DEFAULT)
    assert on_one_prompt.low[2] == pytest.approx(1000 + POINTS_PER_LOGIT * logit(0.025), abs=0.01)


@pytest.mark.parametrize("size", [2, 3, 60])
def test_a_board_of_clean_wins_keeps_its_order_and_rates_nobody(size):
    a, b = np.triu_indices(size, 1)
    ratings = rate(Votes(names(size), a, b, np.ones(len(a)), np.full(len(a), 200)), DEFAULT)
    assert not ratings.rated.any()
    assert (np.diff(ratings.scores) < 0).all()
    assert ratings.scores.mean() == pytest.approx(1000)
    assert ratings.low[0] > 1000 > ratings.high[-1]
    assert np.isinf([*ratings.low[1:], *ratings.high[:-1]]).all()


@pytest.mark.parametrize("settings", [DEFAULT, STYLE, EVERY_KIND[4]])
def test_any_sparse_board_gets_finite_scores_inside_wide_intervals(settings):
    for seed in range(40):
        votes, _ = arena(seed, size=2 + seed % 7, rows=1 + seed % 13, prompts=4, style=EFFECTS)
        ratings = rate(votes, settings)
        assert np.isfinite(ratings.scores).all()
        assert ((ratings.low < ratings.scores) & (ratings.scores < ratings.high)).all()
        assert half_widths(ratings).min() > 50


ANY_VOTE = st.tuples(
    st.permutations("abcde").map(lambda models: models[:2]),
    st.sampled_from([0.0, 0.5, 1.0, 0.01, 0.3]),
    st.sampled_from([1, 2, 1000]),
).map(lambda vote: (*vote[0], *vote[1:]))


@given(st.lists(ANY_VOTE, min_size=1, max_size=15))
@hypothesis_settings(derandomize=True, deadline=None, database=None)
def test_properties_of_any_board(rows):
    votes = votes_of(*rows)
    ratings = rate(votes, DEFAULT)
    assert ((ratings.low < ratings.scores) & (ratings.scores < ratings.high)).all()
    assert (np.isfinite(ratings.high - ratings.low) == ratings.rated).all()

    # At the maximum of the likelihood, each model's expected wins are its wins.
    main, strengths = votes.among(ratings.rated), ratings.scores[ratings.rated] / POINTS_PER_LOGIT
    excess = main.count * (main.p_a - expit(strengths[main.a] - strengths[main.b]))
    size = len(main.models)
    balance = np.bincount(main.a, excess, size) - np.bincount(main.b, excess, size)
    assert balance == pytest.approx(0, abs=1e-4)

    mirrored = rate(replace(votes, p_a=1 - votes.p_a), DEFAULT)
    assert (mirrored.scores - 1000)[ratings.rated] == pytest.approx(
        (1000 - ratings.scores)[ratings.rated], abs=1e-4
    )


def ladder(size, rows, reach):
    """Models meet only those that came soon after them, so no model's own pairs settle it."""
    votes, _ = arena(size=size, rows=rows, prompts=rows, style=EFFECTS)
    a = votes.a % (size - reach)
    return replace(votes, a=a, b=a + 1 + votes.b % reach)


@pytest.mark.parametrize("settings", [*EVERY_KIND[:5], EXACT])
@pytest.mark.parametrize("shape", ["mixed", "thin", "ladder"])
def test_the_ways_for_many_models_give_what_whole_matrices_give(monkeypatch, settings, shape):
    rows = 8000 if shape == "mixed" else 700
    votes, _ = arena(size=150, rows=rows, prompts=rows, style=EFFECTS)
    votes = ladder(150, 3000, 3) if shape == "ladder" else votes
    votes = extended(votes, ("unbeaten", "m01", 1.0, 4), ("barely known", "m03", 1e-5, 3))
    whole = rate(votes, settings)
    monkeypatch.setattr(matrices, "MANY_MODELS", 10)
    many = rate(votes, settings)
    assert table(many) == pytest.approx(table(whole), abs=1e-4)
    assert many.effective_votes == pytest.approx(whole.effective_votes, rel=1e-4)


def test_many_models_take_the_memory_of_about_one_matrix():
    votes, _ = arena(size=1500, rows=30_000)
    tracemalloc.start()
    try:
        rate(votes, DEFAULT)
        assert tracemalloc.get_traced_memory()[1] < 3 * 8 * 1500**2
    finally:
        tracemalloc.stop()
