"""Files whose rows are made into votes: logs, annotations, scales and rankings."""

import json

import pandas as pd
import pytest

from autoeval.data.conversations import from_series, text_of
from autoeval.data.readers import Reader, load_votes
from autoeval.data.readers.filters import FILTERS
from autoeval.data.readers.repeats import REPEATS
from autoeval.data.readers.tags import column_tagger
from autoeval.errors import InputError
from data_schemas.reading import ReadSettings
from pipelines.commands.check import check
from pipelines.reports.checks import check_text
from tests.support.table_files import write

MODELS, TEXTS = ["ada", "bo", "cy"], ["Red", "Green", "Blue"]
# cy, then ada, then bo
RANKED = [("ada", "bo", "a"), ("ada", "cy", "b"), ("bo", "cy", "b")]
CY_CHOSEN = RANKED[1:]


@pytest.fixture(params=["jsonl", "csv", "parquet"])
def save(request, tmp_path):
    return lambda *rows: write(tmp_path / f"rows.{request.param}", rows)


def read(file, *tags, **settings):
    reader = Reader(ReadSettings(**{"keep_all_votes": True} | settings))
    return load_votes(file, reader, tags={tag: column_tagger(tag) for tag in tags}).table()


def votes(table):
    return table.select("model_a", "model_b", "outcome").rows()


def texts(table, seat):
    return [list(map(text_of, turns)) for turns in from_series(table[f"conversation_{seat}"])]


def click(kind, shown=("", ""), systems=("Be kind.", "Be kind.")):
    states = [
        {
            "model_name": model,
            "system_message": system,
            "offset": 2,
            "messages": [["Q", "An example"], ["A", "Its reply"], ["Q", "Colour?"], ["A", text]],
        }
        for model, text, system in zip(MODELS, TEXTS, systems, strict=False)
    ]
    return {"tstamp": 1.7e9, "type": kind, "models": list(shown), "states": states, "ip": "a.b"}


def test_fastchat_logs(save):
    named = click(
        "bothbad_vote", ("### Model A: ada", "### Model B: bo"), ("I am ada.", "I am bo.")
    )
    file = save(click("chat"), click("rightvote", ("### Model A", "### Model B")), named)
    table = read(file, "anony", "voter")
    assert votes(table) == [("ada", "bo", "b"), ("ada", "bo", "both_bad")]
    assert table.select("anony", "voter").rows() == [("true", "a.b"), ("false", "a.b")]
    assert texts(table, "b") == [["Be kind.", "Colour?", "Green"], ["Colour?", "Green"]]
    result = check(file)
    assert (result.outcomes, result.bad_rows, result.files[0].rows_without_vote) == ({"b": 1}, 0, 1)
    assert "system messages differ" in result.warnings[0]


def test_a_day_of_fastchat_without_votes_stops_nothing(tmp_path):
    write(tmp_path / "1.jsonl", [{"tstamp": 1.7e9, "type": "chat", "state": {"offset": 0}}] * 2)
    write(tmp_path / "2.jsonl", [click("leftvote"), click("share")])
    assert votes(read(tmp_path)) == [("ada", "bo", "a")]


def feedback(name, rating, siblings=("bo", "cy")):
    tree = {"q": {"role": "user", "content": "Colour?", "childrenIds": ["cy", "bo", "ada"]}}
    for model, text in zip(MODELS, TEXTS, strict=True):
        own = {"model": "arena-model", "selectedModelId": model, "parentId": "q"}
        tree[model] = {"role": "assistant", "content": text} | own
    chat = {"params": {"system": "Be kind."}, "history": {"messages": tree}}
    return {
        "id": name,
        "user_id": "u1",
        "type": "rating",
        "data": {"rating": rating, "model_id": "ada", "sibling_model_ids": list(siblings)},
        "meta": {"message_id": "ada", "chat_id": name},
        "snapshot": {"chat": {"chat": chat}},
    }


def test_open_webui_has_a_vote_for_each_sibling(save):
    rows = [feedback("f1", -1), feedback("f2", 1, []), feedback("f3", 1, ["cy"])]
    for file in (save(*rows), pd.json_normalize(rows)):
        table = read(file, "voter")
        assert votes(table) == [("ada", "bo", "b"), ("ada", "cy", "b"), ("ada", "cy", "a")]
        assert texts(table, "b") == [["Be kind.", "Colour?", t] for t in ("Green", "Blue", "Blue")]
        assert table["prompt_id"].unique_counts().to_list() == [2, 1]
        assert set(table["voter"]) == {"u1"}


def test_a_rows_pairs_are_no_copies_of_each_other_but_a_second_export_is(tmp_path):
    files = [write(tmp_path / f"{n}.jsonl", [feedback("f1", 1), feedback("f2", 1)]) for n in "12"]
    loaded = load_votes(files, Reader(ReadSettings(keep_all_votes=True)), [*FILTERS, REPEATS])
    assert (loaded.table().height, loaded.warnings) == (4, [])


def test_a_bad_row_is_named_by_its_place_in_the_file_and_loses_all_its_votes(tmp_path):
    rows = [feedback("f1", 1), feedback("f2", 5), feedback("f3", 1, ["bo", "gone"])]
    file = write(tmp_path / "rows.jsonl", [*rows, feedback("f4", -1)])
    result = check(file, ReadSettings(keep_all_votes=True))
    assert (result.rows, result.files[0].bad_rows) == (4, [2, 3])
    assert "'gone'. The snapshot of the chat lacks" in result.files[0].reasons[1].reason
    assert result.outcomes == {"a": 2, "b": 2}
    reader = Reader(ReadSettings(skip_bad_rows=True, keep_all_votes=True))
    assert [len(chunk) for chunk in load_votes(file, reader, text=False).chunks(1)] == [2, 2, 2]


def test_alpaca_eval_and_helpsteer(save):
    row = {"instruction": "Add", "input": "1 2", "output_1": "3", "output_2": "4"}
    row |= {"generator_1": "ada", "generator_2": "bo", "annotator": "kim"}
    file = save(*(row | {"preference": value} for value in (1.0, 2.0, 0.0, 1.25, None)))
    for columns in ({}, {"winner": "preference", "model_a": "generator_1"}):
        table = read(file, "voter", columns=columns)
        assert table.select("outcome", "p_a").rows() == [
            ("a", 1), ("b", 0), ("tie", 0.5), ("soft", 0.75)
        ]  # fmt: skip
    assert texts(table, "b")[0] == ["Add\n\n1 2", "4"]
    assert check(save(row | {"preference": 1}, row | {"preference": 3})).files[0].bad_rows == [2]
    row = {"context": [{"role": "user", "content": "Hi"}], "response1": "1", "response2": "2"}
    result = check(save(*(row | {"overall_preference": value} for value in (-3, -1, 0, 2))))
    assert result.outcomes == {"a": 2, "b": 1, "tie": 1}


PAIR = {"prompt": "Colour?", "answer1": "Red", "answer2": "Green", "model1": "ada", "model2": "bo"}
LIST = [{"id": f"i{n}", "body": TEXTS[n], "model": MODELS[n]} for n in range(3)]
TAGS = [
    (PAIR, {"selected": "right"}, [("ada", "bo", "b")]),
    (PAIR, {"choices": ["Answer 1"]}, [("ada", "bo", "a")]),
    (PAIR, {"choices": ["Tie"]}, [("ada", "bo", "tie")]),
    (PAIR | {"answer3": "Blue", "model3": "cy"}, {"choices": ["Answer 3"]}, CY_CHOSEN),
    ({"prompt": "Colour?", "items": LIST}, {"ranker": {"pick": ["i2", "i0", "i1"]}}, RANKED),
]


def task(data, *annotations):
    return {
        "id": 1,
        "data": data,
        "annotations": [
            {
                "id": at,
                "completed_by": at,
                "was_cancelled": not tags,
                "result": [{"from_name": tag, "value": value} for tag, value in tags.items()],
            }
            for at, tags in enumerate(annotations, 1)
        ],
    }


@pytest.mark.parametrize(("data", "value", "expected"), TAGS)
def test_label_studio_in_full_and_flat(save, data, value, expected):
    tags = {"pick": value, "why": {"text": ["Just so."]}}
    short = value["choices"][0] if "choices" in value else [value]
    flat = data | {"id": 1, "pick": short, "why": "Just so.", "lead_time": 1}
    flat_rows = [flat | {"annotator": at, "annotation_id": at} for at in (1, 3)]
    for rows in ([task(data, tags, {}, tags), task(data)], flat_rows):
        table = read(file := save(*rows), "voter", keep_all_votes=False)
        assert votes(table) == expected * 2
        assert (set(table["voter"]), table["prompt_id"].n_unique()) == ({"1", "3"}, 1)
        assert texts(table, "a")[0] == ["Colour?", "Red"]
        assert "why" in check(file).files[0].unread_columns


def test_two_questions_need_a_mapping_and_odd_words_an_outcome(save):
    file = save(
        task(PAIR, {"safer": {"choices": ["A"]}, "clearer": {"choices": ["B"]}}), task(PAIR)
    )
    with pytest.raises(InputError, match="each of safer, clearer"):
        read(file)
    assert votes(read(file, columns={"winner": "clearer"})) == [("ada", "bo", "b")]
    file = save(task(PAIR, {"pick": {"choices": ["the lower"]}}), task(PAIR))
    with pytest.raises(InputError, match=r"row 1.*--outcome"):
        read(file)
    assert votes(read(file, outcomes={"the lower": "b"})) == [("ada", "bo", "b")]


def test_a_column_of_the_task_that_names_a_model_is_not_taken_for_the_vote(save):
    row = PAIR | {"annotator": 1, "annotation_id": 1, "baseline": "ada", "pick": "the lower"}
    with pytest.raises(InputError, match="no column plainly says"):
        read(save(row, row))


def test_a_mapping_to_one_item_warns_and_a_star_reads_them_all(save):
    marks = [{"by": "kim", "pick": "a"}, {"by": "lee", "pick": "b"}, {"by": "max", "pick": "b"}]
    file = save({"sides": ["ada", "bo"], "marks": marks})
    seats = {"model_a": "sides.0", "model_b": "sides.-1"}
    one = check(file, ReadSettings(columns=seats | {"winner": "marks.0.pick"}))
    (warning,) = [text for text in one.warnings if "mapping" in text]
    assert "only marks.0, and leaves out 2" in warning
    every = check(file, ReadSettings(columns=seats | {"winner": "marks.*.pick"}))
    assert every.outcomes == {"b": 2, "a": 1}
    assert "1, with 3 comparisons" in "\n".join(check_text(every))


def items(text, **lists):
    columns = {text: TEXTS, "model": MODELS} | lists
    return [dict(zip(columns, one, strict=True)) for one in zip(*columns.values(), strict=True)]


ASKED = {"prompt": "Colour?"}
LISTS = ASKED | {"responses": TEXTS, "models": MODELS}
COLUMNS = ASKED | {f"response_{s}": TEXTS[at] for at, s in enumerate("abc")}
COLUMNS |= {f"model_{s}": MODELS[at] for at, s in enumerate("abc")}
ORDER = ["response_c", "response_a", "response_b"]
ARGILLA = {"rank": [1, 2, 3], "value": ORDER}
NECTAR = {"prompt": "\n\nHuman: Colour?\n\nAssistant: ", "answers": items("answer", rank=[2, 3, 1])}
MANY = [
    (NECTAR, RANKED),
    ({"instruction": "Colour?", "completions": items("response", overall_score=[7, 2, 9])}, RANKED),
    ({"info": {"post": "Colour?"}, "summaries": items("text"), "choice": 2}, CY_CHOSEN),
    (LISTS | {"ranks": [1, 1, 2]}, [("ada", "bo", "tie"), ("ada", "cy", "a"), ("bo", "cy", "a")]),
    (LISTS | {"order": [2, 0, 1]}, RANKED),
    (LISTS | {"order": [3, 1, 2]}, RANKED),
    (LISTS | {"ranking": ["cy", "ada", "bo"]}, RANKED),
    (LISTS | {"winner": "cy"}, CY_CHOSEN),
    (COLUMNS | {"winner": "model_c"}, CY_CHOSEN),
    (COLUMNS | {"ranking": "C > A > B"}, RANKED),
    (COLUMNS | {"score_a": 3, "score_b": 1, "score_c": 5}, RANKED),
    (COLUMNS | {"q.responses": [ORDER], "q.responses.users": ["kim"]}, RANKED),
    (
        COLUMNS
        | {"external_id": None, "q": [{"user_id": "kim", "value": ARGILLA, "status": "submitted"}]},
        RANKED,
    ),
    (
        ASKED
        | {"chosen": "Blue", "chosen_model": "cy", "rejected": TEXTS[:2]}
        | {"rejected_model": MODELS[:2]},
        [("cy", "ada", "a"), ("cy", "bo", "a")],
    ),
]


@pytest.mark.parametrize(("row", "expected"), MANY)
def test_several_answers_become_the_pairs_of_one_cluster(save, row, expected):
    table = read(file := save(row, row))
    assert votes(table) == expected * 2
    for seat, models in zip("ab", zip(*votes(table), strict=True), strict=False):
        assert texts(table, seat) == [["Colour?", TEXTS[MODELS.index(name)]] for name in models]
    assert table["prompt_key"].n_unique() == 1  # which decides the side of a split
    board = load_votes(
        file, Reader(ReadSettings(keep_all_votes=True)), text=False, lean=True
    ).table()
    assert board["prompt_id"].unique_counts().to_list() == [len(expected)] * 2


@pytest.mark.parametrize(("row", "expected"), MANY)
def test_a_file_of_one_row_is_no_wrapping_of_its_answers(tmp_path, row, expected):
    assert votes(read(write(tmp_path / "one.jsonl", [row]))) == expected


def test_a_wrapping_may_have_a_prompt_of_its_own(tmp_path):
    rows = [{"model_a": "ada", "model_b": "bo", "winner": "a"}] * 2
    (file := tmp_path / "votes.json").write_text(json.dumps({"prompt": "Judge.", "items": rows}))
    assert votes(read(file)) == [("ada", "bo", "a")] * 2


MANNERS = ["Be brief.", "Be kind.", "Be honest."]
ULTRA = {"instruction": "Colour?", "completions": items("response", overall_score=[7, 2, 9])}


def ultra(**lists):
    return ULTRA | {"completions": items("response", overall_score=[7, 2, 9], **lists)}


def own_columns(name, cells):
    columns = {name.format(seat): cell for seat, cell in zip("abc", cells, strict=True)}
    return COLUMNS | {"ranking": "C > A > B"} | columns


def each_side(table):
    return {
        (model, *turns)
        for seat in "ab"
        for model, turns in zip(table[f"model_{seat}"], texts(table, seat), strict=True)
    }


@pytest.mark.parametrize(
    "row", [ultra(custom_system_prompt=MANNERS), own_columns("system_prompt_{}", MANNERS)]
)
def test_each_answer_keeps_its_own_system_prompt(save, row):
    file, asked = save(row), ["Colour?"] * 3
    assert each_side(read(file)) == {*zip(MODELS, MANNERS, asked, TEXTS, strict=True)}
    assert not check(file).files[0].unread_columns
    without = read(file, columns={"system": ""})
    assert each_side(without) == {*zip(MODELS, asked, TEXTS, strict=True)}


def test_tool_calls_and_later_turns_follow_their_answer_to_its_seat(save):
    calls = [[{"name": model, "arguments": "{}"}] for model in MODELS]
    for row in (ultra(tool_calls=calls), own_columns("tool_calls_{}", calls)):
        sides = each_side(read(save(row)))
        assert len(sides) == 3
        assert all(f'"name": "{model}"' in response for model, _, response in sides)
    later = own_columns("response_{}_2", MANNERS) | {"prompt_2": "How?"}
    last = {(model, turns[-1]) for model, *turns in each_side(read(save(later)))}
    assert last == {*zip(MODELS, MANNERS, strict=True)}


def test_three_conversations_follow_their_models_to_their_seats(save):
    turns = [[("user", "Colour?"), ("assistant", text)] for text in TEXTS]
    chats = [[{"role": role, "content": text} for role, text in one] for one in turns]
    row = own_columns("conversation_{}", chats)
    table = read(save({name: cell for name, cell in row.items() if "response" not in name}))
    assert each_side(table) == {*zip(MODELS, ["Colour?"] * 3, TEXTS, strict=True)}


def test_the_other_fields_of_an_answer_are_listed_as_not_read(save):
    row = ultra(critique=["Too short."] * 3, context=MANNERS, prompt=["Colour?"] * 3)
    result = check(save(row, row))
    unread = [f"completions[].{key}" for key in ("critique", "context", "prompt")]
    assert result.files[0].unread_columns == unread
    (warning,) = [text for text in result.warnings if "may hold a part of the prompt" in text]
    assert "completions[].context" in warning
    chosen = check(save(ULTRA | {"winner": "cy"}))
    assert chosen.files[0].unread_columns == ["completions[].overall_score"]


def test_a_field_of_an_answer_that_starts_late_is_not_missed(tmp_path):
    rows = [*[ULTRA] * 1000, ultra(system_prompt=MANNERS)]
    assert texts(read(write(tmp_path / "rows.jsonl", rows)).tail(1), "a")[0][0] == "Be kind."


def test_the_other_fields_of_listed_votes_and_mapped_answers_are_listed_too(save):
    marks = [{"rater": "kim", "vote": "a", "why": "Shorter."}]
    file = save({"model_a": "ada", "model_b": "bo", "votes": marks})
    assert check(file).files[0].unread_columns == ["votes[].why"]
    mapped = check(file, ReadSettings(columns={"winner": "votes.*.vote"}))
    assert mapped.files[0].unread_columns == ["votes.*.rater", "votes.*.why"]

    sides = [{"text": text, "system": "Be very terse."} for text in TEXTS[:2]]
    columns = {"response_a": "sides.0.text", "response_b": "sides.1.text"}
    result = check(save(ASKED | {"sides": sides, "winner": "a"}), ReadSettings(columns=columns))
    assert result.files[0].unread_columns == ["sides.0.system", "sides.1.system"]
    assert "sides.0.system may hold" in result.warnings[0]


def test_a_ranking_in_numbers_could_be_ranks_or_places(save):
    with pytest.raises(InputError, match="Call the column ranks"):
        read(save(LISTS | {"ranking": [2, 3, 1]}))


def test_the_best_of_four_needs_no_names(tmp_path):
    row = {"query": "Colour?", "best": 0} | {f"sample{n}": str(n) for n in range(4)}
    (file := tmp_path / "labels.json").write_text(json.dumps([row, row | {"best": 3}]))
    assert check(file).outcomes == {"a": 3, "b": 3}
