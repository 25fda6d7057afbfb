"""The published files: what they say, what they leave out, and the page in a real browser."""

import csv
import json
import subprocess
import sys
from datetime import date, timedelta

import polars as pl
import pytest
from markdown_it import MarkdownIt

import pipelines
from autoeval.boards.board import ranked
from autoeval.data.conversations import message
from autoeval.errors import InputError
from autoeval.runtime.files import write_record
from data_schemas.backtest import BacktestSettings
from data_schemas.board import BoardRow, Interval, LinkReport
from data_schemas.messages import Message, Part
from data_schemas.nightly import DomainBoard, Nightly
from data_schemas.placement import CheckedEstimate, RankSettings, ShownBattle
from pipelines.commands.report import report
from pipelines.reports import report as printed
from pipelines.reports.markdown import board_markdown
from pipelines.reports.page.charts import accuracy_by_gap
from pipelines.reports.publishing import publish, without_text
from pipelines.reports.verdict import verdict
from pipelines.reports.views import View, views_of
from tests.support.loopback_server import failure, serving
from tests.support.ranking import api, varied
from tests.support.text_arenas import answers, battles, by_length, saved

pytest_plugins = ["tests.support.browser"]

SCRIPT = "</title></style></svg>\"'><script>alert(1)</script><img src=x onerror=alert(2)>{{ 7*7 }}"
SECRET = "my-private-words"
LONG = "an_organisation/" + "averylongname" * 12
DESKTOP, PHONE = 1200, 375
FIRST_NIGHT = date(2025, 1, 1)
NO_LIMIT = {"score": 1000, "low": None, "high": None}


@pytest.fixture(scope="module")
def place(tmp_path_factory, length_votes):
    """Really ranks models of given strengths, with length as a perfect judge."""
    folder = tmp_path_factory.mktemp("ranked")
    votes = saved(length_votes, folder / "votes.parquet")

    def place(strengths, **settings):
        targets = [
            {"model": f"file:{saved(table, folder / f'{name}.parquet')}"}
            for name, strength in strengths.items()
            for table in [answers(length_votes, strength, by_length, seed=len(name))]
        ]
        chosen = {"judge": "length", "samples": 100, "targets": targets} | settings
        return pipelines.rank([votes], RankSettings(**chosen), out=folder / "run")

    return place


@pytest.fixture(scope="module")
def ranking(place):
    return place({"new": 0.3})


@pytest.fixture(scope="module")
def shortlist(place):
    return place({"new": 0.3, "twin": 0.3, "feeble": -0.8})


@pytest.fixture(scope="module")
def backtest(tmp_path_factory):
    votes = saved(battles(1500, respond=by_length), tmp_path_factory.mktemp("held") / "v.parquet")
    return pipelines.backtest([votes], BacktestSettings(judge="length", min_votes=100))


def changed(record, **fields):
    return type(record).model_validate(dict(record) | fields)


def with_target(result, **fields):
    return changed(result, targets=[changed(result.targets[0], **fields)])


def with_row(result, **fields):
    rows = [changed(row, **fields) if row.model == "new" else row for row in result.models]
    return changed(result, models=rows)


def renamed(result, name):
    return type(result).model_validate_json(
        result.model_dump_json().replace('"new"', json.dumps(name))
    )


def around(score, reach):
    return {"score": score, "low": score - reach, "high": score + reach}


def crowded(result, size=300):
    names = [f"{LONG}-{n}" if n % 50 == 0 else f"model-{n}" for n in range(size - 9)]
    rows = [
        BoardRow(model=name, votes=1_234_567, **around(1400 - 2 * n, 9))
        for n, name in enumerate(names)
    ]
    return changed(result, models=ranked([*result.models, *rows]))


def night(ranking, **fields):
    """A nightly result with something in every section, around a real ranking."""
    name = ranking.targets[0].model
    sources = ["autoeval"] * 20 + ["mixed"] * 50 + ["human"] * 30
    history = [
        {"date": FIRST_NIGHT + timedelta(n), "source": source, **around(1050 + n / 4, 110 - n)}
        for n, source in enumerate(sources)
    ]
    first = {"date": FIRST_NIGHT, "estimate": around(1000, 40), "human_votes": 1200}
    whole = {
        **{name: getattr(ranking, name) for name in ("domain", "models", "targets", "warnings")},
        **{name: getattr(ranking, name) for name in ("usage", "votes", "autoeval_version")},
        "record": [
            first | {"model": "m3", "live": around(990, 9), "settled": True},
            first | {"model": "m7", "live": around(1170, 9), "settled": True},
            first | {"model": name, "live": None, "settled": False, "human_votes": 0},
        ],
        "correction": {"models": 2, "shift": 0.4, "stretch": 1.25},
        "history": {"m3": history, name: history[:1]},
        "other_domains": [],
        "date": history[-1]["date"],
        "human_votes": 4000,
        "repeated_votes": 3,
        "failures": [{"target": "broken", "reason": "HTTP 500"}],
        "judge": {"judge": "light"},
        "refreshes": [
            {"date": FIRST_NIGHT, "votes": 9, "adopted": False, "reason": "Worse.", "log_loss": 1}
        ],
        "settings": {"votes": ranking.votes},
    }
    return Nightly.model_validate(whole | fields)


def domain(result, name):
    fields = {field: getattr(result, field) for field in DomainBoard.model_fields}
    return DomainBoard(**fields | {"domain": name})


def battle(prompt, ours, theirs):
    context = message("user", prompt)
    return ShownBattle(
        opponent="m0",
        vote=0.9,
        target_side=(context, message("assistant", ours)),
        opponent_side=(context, message("assistant", theirs)),
    )


def sentence(result):
    return verdict(views_of(result)[0])


def contents(folder):
    return {file.name: file.read_text() for file in sorted(folder.iterdir())}


@pytest.fixture
def published(tmp_path):
    def published(result):
        publish(result, tmp_path / "site")
        return contents(tmp_path / "site")

    return published


@pytest.fixture
def opened(tmp_path, published, visit):
    """The page of a result. Whatever a test does there, it must stay silent and off the network."""
    visits = []

    def opened(result, *width, **options):
        published(result)
        visits.append(visit(tmp_path / "site/report.html", *width, **options))
        return visits[-1].page

    yield opened
    assert [(one.requests, one.messages) for one in visits] == [([], [])] * len(visits)


def test_the_sentence_gives_the_place_the_interval_and_the_judges_record(ranking):
    row, checks = views_of(ranking)[0].placed[0], ranking.targets[0].incumbents
    off = [
        changed(one, estimate=around(one.live.score + error, 50))
        for one, error in zip(checks, [-10, 30] * 4, strict=True)
    ]
    assert sentence(with_target(ranking, incumbents=off)) == (
        f"new ranks {row.rank} of 9 with a score of {row.score:.0f} (95% interval {row.low:.0f} to "
        f"{row.high:.0f}), an AutoEval estimate from a judge that misses the live scores of 8 "
        "other models by 20 points on average."
    )


def test_the_sentence_admits_what_a_real_run_could_not_do(place):
    assert "caution: it is an extrapolation" in sentence(place({"giant": 2.2}))
    uncalibrated = sentence(place({"new": 0.3}, min_votes=5000))
    assert "cannot be placed yet: the judge could not be calibrated" in uncalibrated
    assert "ranks" not in uncalibrated


@pytest.mark.parametrize(
    ("calibration", "row", "expected"),
    [
        ({"skilled": False}, {}, "caution: the judge has shown no clear skill"),
        ({"verified": False}, {}, "caution: the interval is unverified"),
        ({"skilled": False, "slope": 0}, {}, "cannot be placed yet: the judge has shown no skill"),
        ({}, {"source": "mixed", "human_votes": 40}, "a mix of 40 human votes and an"),
        ({"slope": 0}, {"source": "mixed", "human_votes": 1}, "from just 1 human vote,"),
        ({"skilled": False}, {"source": "human", "votes": 1500}, "1,500 human votes alone."),
    ],
)
def test_the_sentence_follows_the_evidence(ranking, calibration, row, expected):
    line = changed(ranking.targets[0].calibration, **calibration)
    assert expected in sentence(with_row(with_target(ranking, calibration=line), **row))


def test_the_sentence_of_a_shortlist_a_night_and_a_backtest(ranking, shortlist, backtest):
    assert "the highest of 3 new models" in sentence(shortlist)
    assert sentence(shortlist).endswith(("not clearly ahead of twin.", "not clearly ahead of new."))
    assert sentence(night(ranking, targets=[])).endswith("earlier night; the run had 1 failure.")
    settled = with_row(night(ranking, targets=[], failures=[], domain="math"), source="human")
    assert sentence(settled).startswith("m7 leads in math")
    figures = (
        f"{backtest.calibrated.mae:.0f} points on average, against {backtest.no_judge.mae:.0f}"
    )
    assert figures in sentence(backtest)
    assert f"{8 * backtest.calibrated.coverage:.0f} of its 8 intervals" in sentence(backtest)
    assert "no better than" in sentence(changed(backtest, calibrated=backtest.no_judge))


def test_pairs_are_counted_by_their_live_gap():
    checks = [
        CheckedEstimate(model="m", estimate=around(estimate, 1), live=around(live, 1))
        for estimate, live in [(1000, 1000), (990, 1010), (1000, 1040), (1300, 1200)]
    ]
    view = View(domain=None, rows=[], warnings=[], checks=checks, reliability=None)
    expected = [("0 to 10", 1, 0.0), ("25 to 50", 2, 0.75), ("over 100", 3, 1.0)]
    assert list(accuracy_by_gap(view)) == expected


def test_the_csv_has_every_domain_and_numbers_that_are_numbers(ranking, backtest, published):
    below_zero = with_row(ranking, score=-12.5, low=None)
    result = changed(ranking, other_domains=[changed(below_zero, domain="math")])
    text = published(result)["board.csv"]
    table = pl.read_csv(text.encode())
    assert table["domain"].to_list() == ["overall"] * 9 + ["math"] * 9
    assert table["score"][:9].to_list() == pytest.approx(
        [r.score for r in ranking.models], abs=0.01
    )
    assert ",-12.50,," in text
    held_out = pl.read_csv(published(backtest)["board.csv"].encode())
    error = (held_out["score"] - held_out["live_score"]).abs().mean()
    assert error == pytest.approx(backtest.calibrated.mae, abs=0.01)


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r", " ="])
def test_a_formula_stays_text_in_the_csv(ranking, tmp_path, start):
    text = f'{start}SUM(1;2),"x"\n=3'
    publish(renamed(changed(with_row(ranking, note=text), domain=text), text), tmp_path)
    with (tmp_path / "board.csv").open(newline="") as file:
        (row,) = (row for row in csv.DictReader(file) if row["source"] == "autoeval")
    assert [row["domain"], row["model"], row["note"]] == [f"'{text}"] * 3


@pytest.mark.parametrize(
    "name", ["a|b\\|c", "`a``b", "<img src=x>", "[a](http://b.test) @all #1", "a\n\n# b", "**a**"]
)
def test_markup_stays_text_in_the_comment(ranking, published, name):
    result = renamed(changed(ranking, warnings=[name]), name)
    result = changed(result, other_domains=[changed(ranking, domain=name)])
    tokens = MarkdownIt("commonmark").enable("table").parse(published(result)["board.md"])
    spans = [span for token in tokens for span in token.children or []]
    # In the sentence, the table, the other domain's sentence and the warning.
    literal = [span.content for span in spans if span.type == "code_inline"]
    assert literal.count(name.replace("\n", "\\n")) == 4
    assert {span.type for span in spans} == {"text", "code_inline", "strong_open", "strong_close"}
    assert sum(token.type == "td_open" for token in tokens) % 7 == 0


def test_the_comment_stays_short_and_keeps_the_target(ranking, published):
    comment = published(changed(crowded(ranking), warnings=[f"w{n}" * 900 for n in range(99)]))
    assert len(comment["board.md"]) < 5000
    assert "| `new` |" in comment["board.md"]


def talkative(ranking):
    """A ranking and a night with users' text wherever they can hold some."""
    prompts = {"system_prompt": SECRET, "chat_template": SECRET, "extra_body": {"a": [SECRET]}}
    target = {"model": "api:new", "chat_template_args": {"date": SECRET}, **prompts}
    shown = [battle(SECRET, SECRET, SECRET)]
    result = with_target(
        ranking, settings=target, identity=target, best_battles=shown, worst_battles=shown
    )
    settings = {"targets": [target], "opponents": [target], "judge_settings": {"prompt": SECRET}}
    reason = f"HTTP 400: cannot answer {SECRET}"
    tonight = night(
        with_row(result, note=f"Stale. {reason}"),
        settings=settings | {"votes": ["v"], "servers": [target | {"base_url": "http://a.test"}]},
        failures=[{"target": "broken", "reason": reason}],
        warnings=[f"broken failed: {reason}"],
        judge=prompts,
    )
    result = changed(result, settings=settings)
    return (
        changed(result, other_domains=[changed(result, domain="math")]),
        changed(tonight, other_domains=[domain(tonight, "math")]),
    )


@pytest.mark.parametrize("kind", [0, 1], ids=["ranking", "nightly"])
def test_no_text_leaves_it_out_of_every_file(ranking, tmp_path, published, kind):
    result = talkative(ranking)[kind]
    write_record(result, source := tmp_path / "saved.json")
    assert SECRET in report(source, tmp_path / "private").read_text()
    report(source, tmp_path / "public", no_text=True)
    public, private = contents(tmp_path / "public"), contents(tmp_path / "private")
    assert set(public) == {"report.html", "board.csv", "board.md", "saved.json"}
    assert SECRET not in "".join(public.values())
    assert type(result).model_validate_json(public.pop("saved.json")) == without_text(result)
    assert public["board.csv"] == private["board.csv"].replace(
        f"HTTP 400: cannot answer {SECRET}", "[left out]"
    )
    assert published(changed(result, settings=changed(result.settings, no_text=True))) == public
    with pytest.raises(InputError, match="would overwrite"):
        report(source, tmp_path, no_text=True)


def test_no_text_drops_what_a_server_said_about_a_failed_domain(rank, length_votes, tmp_path):
    in_math = pl.col("prompt").str.contains(r"[0-4]\?$")
    votes = length_votes.with_columns(
        topic=pl.when(in_math).then(pl.lit("a")).otherwise(pl.lit("b"))
    )

    def respond(request):
        refusal = failure(400, f"maximum context length exceeded by {SECRET}")
        return refusal if request.prompt[-2] in "01" else varied(request)

    with serving(respond) as server:
        domains = "--domain", "topic=a", "--domain", "topic=b"
        assert SECRET in str(rank(*api(server), *domains, "--samples", 12, votes=votes).json)
    report(tmp_path / "run/ranking.json", tmp_path / "public", no_text=True)
    public = contents(tmp_path / "public")
    assert "No result for the domain topic=a" in public["report.html"]
    assert SECRET not in "".join(public.values())


def test_a_saved_result_gives_the_same_files_in_another_process_without_torch(
    shortlist, backtest, tmp_path, published
):
    results = {"ranking": shortlist, "backtest": backtest, "board": night(shortlist)}
    for name, result in results.items():
        write_record(result, tmp_path / f"{name}.json")
    program = (
        "import sys; from pipelines.commands.report import report\n"
        f"for name in {list(results)}: report(name + '.json', name)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    for name, result in results.items():
        original = {f"{name}.json": (tmp_path / f"{name}.json").read_text()}
        assert contents(tmp_path / name) == published(result) | original


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (None, "cannot be read"),
        ("a,b", "is not JSON"),
        ('{"models": []}', "not a result that has a report"),
        ('{"shortlist": null, "format_version": 1}', "damaged"),
        ('{"shortlist": null, "format_version": 99}', "Upgrade"),
    ],
)
def test_another_file_is_refused(tmp_path, content, error):
    if content:
        (tmp_path / "result.json").write_text(content)
    with pytest.raises(InputError, match=error):
        report(tmp_path / "result.json", tmp_path / "site")
    assert not (tmp_path / "site").exists()


def test_thin_results_say_why_a_section_is_empty(ranking, backtest, published):
    alone = BoardRow(model="only", votes=1, **NO_LIMIT)
    point = {"date": FIRST_NIGHT, "source": "human", **NO_LIMIT}
    bare = {"targets": [], "record": [], "failures": [], "refreshes": []}
    guess = changed(backtest.models[0], informed=False, live=Interval(**NO_LIMIT), **NO_LIMIT)
    cases = {
        "no lower limit, no upper limit": night(
            ranking, models=[alone], history={"a": [], "only": [point]}, **bare
        ),
        "No model has a score": night(ranking, models=[], history={}, **bare),
        "not calibrated": with_target(ranking, incumbents=[], reliability=None),
        "single votes cannot be checked": changed(backtest, reliability=None),
        "It takes two models": changed(backtest, models=[guess]),
        "Too few battles": with_target(ranking, best_battles=[], worst_battles=[]),
        "were left out of this report": without_text(ranking),
    }
    for reason, result in cases.items():
        assert reason in published(result)["report.html"]


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_every_kind_of_page_fits_its_window(shortlist, backtest, opened, width):
    link = LinkReport(
        **dict.fromkeys(("shared", "unmatched", "too_uncertain"), (LONG,)),
        **dict.fromkeys(("slope", "half_width", "held_out_error", "held_out_coverage"), 1),
        board=LONG,
        category=None,
    )
    big = renamed(changed(crowded(shortlist), link=link, warnings=[LONG], votes=[LONG]), LONG)
    tonight = night(big)
    for result in (big, backtest, changed(tonight, other_domains=[domain(tonight, LONG)])):
        page = opened(result, width, color_scheme="dark" if width == PHONE else "light")
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        if result is not backtest:
            page.get_by_text("Show all 302 models").first.click()
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator(".board .bar").nth(7).bounding_box()["width"] > 150
        assert page.locator("h1").first.inner_text() == sentence(result)


def test_a_board_of_300_opens_on_the_target_and_unfolds(ranking, opened):
    result = crowded(ranking)
    page = opened(result)
    names = page.locator(".board bdi:visible")
    assert "new" in names.all_inner_texts()
    assert names.count() < 15
    assert page.locator(".board .label").all_inner_texts() == ["AutoEval"]
    page.get_by_text("Show all 300 models").click()
    assert names.all_inner_texts() == [row.model for row in result.models]


def test_a_bar_is_drawn_where_the_scale_says(ranking, opened):
    page, row = opened(ranking), views_of(ranking)[0].placed[0]
    ticks = page.locator(".board .scale text").all()
    (x0, score0), (x1, score1) = (
        (box["x"] + box["width"] / 2, float(tick.text_content()))
        for tick in (ticks[0], ticks[-1])
        for box in [tick.bounding_box()]
    )
    ends = page.locator(".marked .range").evaluate(
        "bar => [bar.x1, bar.x2].map(x => x.baseVal.value + bar.getScreenCTM().e)"
    )
    drawn = [score0 + (x - x0) * (score1 - score0) / (x1 - x0) for x in ends]
    assert drawn == pytest.approx([row.low, row.high], abs=2)


def test_the_switch_shows_one_domain_at_a_time(ranking, opened):
    others = [changed(renamed(ranking, f"{name}-model"), domain=name) for name in ("math", "code")]
    page = opened(changed(ranking, other_domains=others), java_script_enabled=False)
    shown = page.locator(".marked bdi:visible")
    assert shown.all_inner_texts() == ["new"]
    page.get_by_text("math", exact=True).click()
    assert shown.all_inner_texts() == ["math-model"]
    assert "in math" in page.locator("h1:visible").inner_text()
    page.keyboard.press("ArrowRight")
    assert shown.all_inner_texts() == ["code-model"]


def test_a_night_shows_its_record_its_history_and_its_failures(ranking, opened):
    page = opened(night(ranking))
    record = page.locator(".record").inner_text()
    assert "1 of 2 first intervals held the live score, and the mean error is 90 points" in record
    assert "moved up by 0.40 standard deviations, and their intervals widened by 25%" in record
    assert page.locator(".record .missed bdi").all_inner_texts() == ["m7"]
    marks = page.locator(".history figure", has_text="m3").locator("circle")
    sources = marks.evaluate_all("all => all.map(mark => mark.classList[0])")
    assert sources == ["autoeval", "mixed", "human", "human"]
    assert "broken failed: HTTP 500" in page.locator(".losses").inner_text()


def test_a_script_stays_text_in_the_page(ranking, opened):
    shown = battle(SCRIPT, SCRIPT, SCRIPT)
    picture = Message("user", (Part("image", "picture.png"),))
    shown = changed(shown, opponent=SCRIPT, target_side=(picture, *shown.target_side))
    checks = [changed(one, model=SCRIPT) for one in ranking.targets[0].incumbents]
    result = with_target(
        ranking, best_battles=[shown], worst_battles=[], incumbents=checks, judge={SCRIPT: SCRIPT}
    )
    result = renamed(changed(with_row(result, note=SCRIPT), warnings=[SCRIPT]), SCRIPT)
    tonight = night(result, failures=[{"target": SCRIPT, "reason": SCRIPT}], votes=[SCRIPT])
    for one in (result, changed(tonight, other_domains=[domain(tonight, SCRIPT)])):
        page = opened(one)
        assert page.locator("script, img, [onerror]").count() == 0
        assert page.locator(".marked bdi:visible").inner_text() == SCRIPT
        assert page.locator(".text:visible").all_inner_texts() == [SCRIPT] * 3
        ours, theirs = (side.bounding_box() for side in page.locator(".sides .turn:visible").all())
        assert ours["y"] == theirs["y"]


def test_the_policy_stops_a_script_that_got_in_anyway(ranking, tmp_path, visit):
    publish(ranking, tmp_path)
    file = tmp_path / "report.html"
    file.write_text(file.read_text().replace("<main>", "<script>document.title = 'ran'</script>"))
    page, _, messages = visit(file)
    assert page.title() == "AutoEval ranking: new"
    assert "Content Security Policy" in messages[0]


def test_a_reader_in_a_hurry_gets_the_decision_and_the_neighbours(shortlist, ranking):
    big = crowded(ranking)
    first, board, rest, *_ = printed(big).split("\n\n")
    assert first == sentence(big)
    at = [row.model for row in big.models].index("new")
    near = [row.model for row in big.models[at - 3 : at + 4]]
    assert [line.split()[2] for line in board.splitlines()[1:]] == near
    assert rest.startswith("The board has 293 more models; --full-board")
    assert len(printed(big, full_board=True).split("\n\n")[1].splitlines()) == 301

    rows = board_markdown(views_of(shortlist)).splitlines()
    for one in shortlist.shortlist.candidates:
        (line,) = (line for line in rows if f"| `{one.model}` |" in line)
        assert line.endswith(f"| {one.p_best:.0%} |")


def test_each_domain_of_a_night_is_printed_under_its_name(ranking):
    first = night(ranking, domain="overall")
    coding = DomainBoard(**{name: getattr(first, name) for name in DomainBoard.model_fields})
    text = printed(changed(first, other_domains=[changed(coding, domain="coding")]))
    assert [line for line in text.splitlines() if line.startswith("== ")] == [
        "== overall ==",
        "== coding ==",
    ]


def test_a_backtest_has_a_table_a_plot_and_a_notebook_view(backtest, tmp_path):
    assert backtest.table()["live_score"].to_list() == [one.live.score for one in backtest.models]
    assert "and the live score" in pipelines.plot(backtest, tmp_path / "plot.svg").read_text()
    assert backtest._repr_html_().count('<th scope="row">') == len(backtest.models)
