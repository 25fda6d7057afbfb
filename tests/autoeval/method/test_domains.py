import json

import numpy as np
import polars as pl
import pytest

import pipelines
from autoeval.errors import InputError
from autoeval.models.weights import find_weights
from tests.support import unavailable
from tests.support.command_line import command
from tests.support.loopback_server import completion, serving
from tests.support.ranking import api, bounds, row, varied
from tests.support.text_arenas import answers, battles, by_length, saved, strengths

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def two_topics():
    """The models' order in poetry is the reverse of that in law."""
    backwards = {model: -strength for model, strength in strengths().items()}
    law = battles(1600, 1, respond=by_length).with_columns(topic=pl.lit("law"), year=2024)
    poetry = battles(1600, 2, backwards, by_length).with_columns(topic=pl.lit("Poetry"), year=2025)
    return pl.concat([law, poetry])


@pytest.fixture
def board(tmp_path, capsys):
    def board(votes, *domains, suffix="parquet", options=("--json",)):
        path = tmp_path / f"votes.{suffix}"
        getattr(votes, f"write_{suffix}")(path)
        return command(capsys, "leaderboard", path, *options, *(f"--domain={d}" for d in domains))

    return board


@pytest.fixture
def encoder():
    try:
        find_weights(ENCODER, "config.json")
    except InputError:
        unavailable(f"needs {ENCODER} from the hub")
    return "--embedder", ENCODER


def test_real_category_boards_equal_those_of_the_filtered_rows(data, tmp_path):
    path = data / "votes/arena2025-votes.parquet"
    votes = pl.read_parquet(path)
    tags = votes["category_tag"].to_list()

    def flags(group, name):
        return [bool((tag[group] or {}).get(name)) for tag in tags]

    masks = {
        "math": flags("math_v0.1", "math"),
        "creative writing": flags("creative_writing_v0.1", "creative_writing"),
        "instruction-following": flags("if_v0.1", "if"),
        "hard_prompts": [sum(map(bool, tag["criteria_v0.1"].values())) >= 6 for tag in tags],
    }
    first = pipelines.leaderboard([path], domains=list(masks))
    for found, (name, mask) in zip([first, *first.other_domains], masks.items(), strict=True):
        expected = pipelines.leaderboard([saved(votes.filter(mask), tmp_path / "part.parquet")])
        assert 5000 < sum(mask) < 100_000
        assert (found.domain, found.models) == (name, expected.models)


def test_a_real_domain_backtest(data, capsys):
    votes = data / "text/mt-bench-human.parquet"
    options = ["--judge", "length", "--min-votes", 40, "--domain", "coding", "--json"]
    result = command(capsys, "backtest", votes, *options).json
    coding = pl.read_parquet(votes).filter(category="coding")
    assert sum(model["votes"] for model in result["models"]) == 2 * coding.height
    assert any("cannot be calibrated" in warning for warning in result["warnings"])


@pytest.mark.parametrize("suffix", ["parquet", "csv", "ndjson"])
@pytest.mark.parametrize(
    "domain", ["topic=poetry", "Year = 2025", "where:year > 2024 AND topic LIKE 'P%'"]
)
def test_a_column_or_a_filter_picks_the_votes(board, two_topics, domain, suffix):
    expected = board(two_topics.filter(year=2025)).json["models"]
    assert board(two_topics, domain, suffix=suffix).json["models"] == expected


@pytest.mark.parametrize("as_text", [False, True])
def test_the_tags_of_arenas_140k_release(board, two_topics, as_text):
    later = pl.col("year") == 2025
    metadata = pl.struct(turns=1 + later.cast(int), sum_user_tokens=500 + later.cast(int))
    votes = two_topics.with_columns(
        is_code=later,
        language=pl.when(later).then(pl.lit("de")).otherwise(pl.lit("en")),
        conv_metadata=metadata.struct.json_encode() if as_text else metadata,
    )
    domains = ["coding", "multi-turn", "long_queries", "language:de", "German"]
    result = board(votes, *domains, suffix="csv" if as_text else "parquet").json
    expected = board(votes.filter(later)).json["models"]
    assert [one["models"] for one in (result, *result["other_domains"])] == [expected] * 5


def test_each_value_is_a_domain_and_a_small_one_says_so(board, two_topics):
    rare = two_topics.head(40).with_columns(topic=pl.lit("rare"))
    finished = board(pl.concat([two_topics, rare]), "topic=*", "topic=art", "overall")
    result = finished.json
    names = [one["domain"] for one in (result, *result["other_domains"])]
    assert names == ["topic=Poetry", "topic=law", "topic=rare", "overall"]
    assert "topic=rare has too few votes to rely on: 40" in finished.err
    assert "topic=art has no votes. The commonest values of topic are: Poetry, law" in finished.err
    assert "== topic=law ==" in board(two_topics, "topic=*", options=()).out


@pytest.mark.parametrize(
    ("domain", "message"),
    [
        ("topic=art", "has no votes"),
        ("subject=law", "no column subject"),
        ("math", "category_tag"),
        ("maths", "is not a domain"),
        ("where:year >", "cannot be used"),
        ("where:topic", "neither true nor false"),
        ('where:topic = "law"', "single quotes"),
        ("where:year > avg(year)", "one row at a time"),
        ("prompt=*", "3,200 different values"),
        ("like:nowhere.txt", "does not exist"),
    ],
)
def test_a_wrong_domain_is_named(board, two_topics, domain, message):
    assert message in board(two_topics, domain).error


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_missing_number_passes_no_filter(board, two_topics, suffix):
    votes = two_topics.with_columns(pl.col("year").cast(float).replace(2024, np.nan))
    expected = board(two_topics.filter(year=2025)).json["models"]
    assert board(votes, "where:year > 2000", suffix=suffix).json["models"] == expected


@pytest.mark.parametrize(
    ("good", "bad", "test"),
    [
        ("2025-02-01", "31/12/2024", ">= '2025-01-01'"),
        ("2025-02-01", "1735000000", "between '2025-01-01' and '2026-01-01'"),
        ("7", "n/a", "> 5"),
    ],
)
def test_a_cell_that_a_filter_would_misread_is_named(board, two_topics, good, bad, test):
    votes = two_topics.head(300).with_columns(day=pl.lit(good))
    assert board(votes, f"where:day {test}", suffix="csv").json["models"]
    votes[2, "day"] = bad
    error = board(votes, f"where:day {test}", suffix="csv").error
    assert bad in error
    assert "row 3" in error


def test_board_samples_and_calibration_come_from_the_domain(rank, recorded, two_topics):
    target = *recorded("new", 0.5, two_topics), "--samples", 100
    both = rank(*target, "--domain=topic=law", "--domain=topic=poetry", votes=two_topics).json
    for found, year in ((both, 2024), (both["other_domains"][0], 2025)):
        alone = rank(*target, votes=two_topics.filter(year=year), out=str(year)).json
        assert found["models"] == alone["models"]
        assert found["targets"][0]["calibration"] == alone["targets"][0]["calibration"]


def test_many_domains_ask_each_prompt_once(rank, two_topics, tmp_path):
    with serving(varied) as server:
        options = *api(server), "--samples", 50, "--domain=overall", "--domain=topic=*"
        planned = rank(*options, "--dry-run", votes=two_topics).json["usage"]["target"]
        result = rank(*options, votes=two_topics).json
    asked = [request.prompt for request in server.requests]
    assert len(asked) == len(set(asked)) == planned["requests"] == 100
    assert result["usage"]["target"]["requests"] == 100
    kept = pl.read_parquet(tmp_path / "run/soft-votes.parquet")
    assert kept["domain"].value_counts()["count"].to_list() == [50] * 3


def test_a_pack_keeps_its_domain(tmp_path, capsys, rank, recorded, two_topics):
    votes, pack = saved(two_topics, tmp_path / "all.parquet"), tmp_path / "pack"
    target = *recorded("new", 0.5, two_topics), "--out", tmp_path / "from-pack", "--json"
    make = "pack", votes, "--judge", "length", "--out", pack, "--work", tmp_path / "work"
    assert "one domain" in command(capsys, *make, "--domain=topic=*").error
    assert command(capsys, *make, "--domain=topic=law").status == 0
    found = command(capsys, "rank", pack, *target).json
    direct = rank(*target[:2], "--domain=topic=law", votes=two_topics).json
    assert (found["domain"], bounds(row(found))) == (
        "topic=law",
        pytest.approx(bounds(row(direct))),
    )
    assert "make a new pack" in command(capsys, "rank", pack, *target, "--domain=math").error


def test_a_domain_is_linked_to_its_own_published_category(board, two_topics, tmp_path):
    def scores(sign):
        return {model: {"rating": 1200 + sign * 170 * s} for model, s in strengths().items()}

    (published := tmp_path / "board.json").write_text(
        json.dumps({"full": scores(1), "coding": scores(-1)})
    )
    votes, options = (
        two_topics.with_columns(is_code=pl.col("year") == 2025),
        ("--json", "--board", published),
    )
    result = board(votes, "coding", options=options).json
    assert (result["link"]["category"], result["models"][0]["model"]) == ("coding", "m0")
    assert "--board-category" in board(votes, "topic=law", options=options).error


def test_a_domain_of_conversations_is_judged_on_their_first_turns(rank, length_votes):
    def with_second_turn(column, text):
        return pl.concat_list(column, pl.lit(text))

    longer = length_votes.with_columns(
        with_second_turn("prompt", "And?"),
        *(with_second_turn(f"response_{s}", "Yes.") for s in "ab"),
    )
    with serving(lambda _: completion("x" * 230)) as server:
        options = *api(server), "--samples", 60
        result = rank(*options, "--domain=multi_turn", votes=longer).json
    assert {len(request.body["messages"]) for request in server.requests} == {1}
    assert result["targets"][0]["calibration"]["skilled"]
    assert any("first turns" in warning for warning in result["warnings"])


def test_prompts_like_the_examples(board, two_topics, tmp_path, encoder):
    subjects = {
        2024: ["Can my landlord evict me without notice?", "How do I sue for breach of contract?"],
        2025: ["Write a sonnet about the autumn moon.", "Compose a haiku on falling leaves."],
    }
    prompts = [subjects[year][at % 2] for at, year in enumerate(two_topics["year"])]
    votes = two_topics.with_columns(prompt=pl.Series(prompts))
    (examples := tmp_path / "examples.txt").write_text("Write a short poem about spring.\n")
    found = board(votes, f"like:{examples}", options=("--json", *encoder)).json
    assert found["models"] == board(votes.filter(year=2025)).json["models"]
    bare = votes.select("model_a", "model_b", "winner")
    assert "no text" in board(bare, f"like:{examples}", options=encoder).error


def test_opponents_answer_a_users_own_prompts(rank, length_votes, tmp_path):
    own = pl.DataFrame({"prompt": [f"My task {number}" for number in range(60)]})
    truth = strengths() | {"served-model": 0.5}

    def respond(request):
        random = np.random.default_rng(list(f"{request.body['model']}{request.prompt}".encode()))
        return completion(by_length(random, truth[request.body["model"]]))

    recorded = answers(own, truth["m7"], by_length).with_columns(model=pl.lit("m7"))
    recorded = pl.concat([recorded, recorded.with_columns(model=pl.lit("m6"))])
    bare = length_votes.select("model_a", "model_b", "winner")
    with serving(respond) as server:
        options = *api(server), f"--domain=prompts:{saved(own, tmp_path / 'own.parquet')}"
        assert "--opponent" in rank(*options, votes=bare).error
        assert "no human votes" in rank(*options, "--opponent=api:m77", votes=bare).error
        options += tuple(f"--opponent=m{n}=api:m{n}" for n in range(7))
        options += "--answers", saved(recorded, tmp_path / "answers.parquet")
        planned = rank(*options, "--dry-run", votes=bare).json["usage"]["target"]["requests"]
        result = rank(*options, votes=bare).json
    assert planned == len(server.requests) == 8 * 60
    assert {request.prompt for request in server.requests} == set(own["prompt"])
    assert len(result["targets"][0]["calibration"]["incumbents"]) == 8
    assert row(result)["low"] < 1000 + 0.5 * 173.7 < row(result)["high"] < 1300
    assert "that of all human votes" in result["warnings"][0]
