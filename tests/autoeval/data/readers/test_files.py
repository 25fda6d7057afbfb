"""Formats, files as people save them, and where files come from."""

import gzip
import json
import os
import pickle
import unicodedata
from datetime import datetime

import pandas as pd
import polars as pl
import pytest

from autoeval.data.readers import Reader, expand_sources, load_votes, read_answers, read_prompts
from autoeval.data.readers.decoding import read_text
from tests.support.table_files import (
    FORMATS,
    as_csv,
    battle,
    chats,
    read_battles,
    read_with,
    refusal,
    vote,
    workbook,
    write,
)

ROWS = [
    battle(
        winner=winner,
        model_a=f"modèle-{row}",
        prompt=f'Say "{row}", twice;\nplease',
        count=row + 1,
        date="2025-01-31",
    )
    for row, winner in enumerate(["model_a", "tie", "model_b", "both_bad", "model_a"])
]
CSV = as_csv(ROWS)
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
HEADER = "model_a,model_b,winner\n"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return read_battles([write(tmp_path_factory.mktemp("clean") / "votes.parquet", ROWS)])


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_one_table_whole_or_in_chunks(tmp_path, kind, expected):
    files = [write(tmp_path / f"votes [1].{kind}", ROWS)]
    assert read_battles(files).equals(expected)
    chunks = list(load_votes(files).text_chunks(rows=2))
    assert [chunk.height for chunk in chunks] == [2, 2, 1]
    assert pl.concat(chunks).equals(expected)


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_a_chunk_comes_before_later_rows_are_checked(tmp_path, kind):
    chunks = load_votes(
        [write(tmp_path / f"votes.{kind}", [*ROWS, ROWS[0] | {"count": -1}])]
    ).text_chunks(rows=5)
    assert next(chunks).height == 5
    assert "row 6" in refusal(next, chunks)


SAVED = {
    "utf-8 mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16 with no mark": CSV.encode("utf-16-le"),
    "crlf": CSV.replace("31\n", "31\r\n").replace("date\n", "date\r\n").encode(),
    "semicolons": as_csv(ROWS, ";").encode(),
    "Excel's separator line": ("sep=;\n" + as_csv(ROWS, ";")).encode(),
    "header case and spaces": CSV.replace(
        "model_a,model_b,winner", "Model A, MODEL_B ,Winner"
    ).encode(),
    "blank rows": ("\n,,,\n" + CSV.replace("31\n", "31\n\n,,,,,,,\n \n")).encode(),
    "spaces after commas": as_csv(ROWS, "|").replace("|", ", ").encode(),
    "trailing commas": CSV.replace("31\n", "31,\n").encode(),
    "utf-16 with no mark, big end first": CSV.encode("utf-16-be"),
    "utf-32": CSV.encode("utf-32"),
    "utf-32 with no mark": CSV.encode("utf-32-le"),
    "title rows": ('[Export] of "votes", 2025\nModel: all;;\n\n' + CSV).encode(),
    "a title over semicolons": ("Votes, by day, in full\n" + as_csv(ROWS, ";")).encode(),
    "two files joined": (as_csv(ROWS[:2]) + as_csv(ROWS[2:])).encode(),
    "accents as two characters": unicodedata.normalize("NFD", CSV).encode(),
    "json by columns": pd.DataFrame(ROWS).to_json().encode(),
    "json of lists": json.dumps(pl.DataFrame(ROWS).to_dict(as_series=False)).encode(),
    "json in a wrapper": json.dumps({"total": 5, "data": ROWS}, indent=1).encode(),
    "json by index": pd.DataFrame(ROWS).to_json(orient="index").encode(),
    "json beside a model": json.dumps({"model": "x", "votes": ROWS}).encode(),
    "a row of groups over the header": ("Model A,Model B,,,,,,\n" + CSV).encode(),
    "joined with marks": b"".join(
        as_csv(part).encode("utf-8-sig") for part in (ROWS[:2], ROWS[2:])
    ),
    "an Arrow stream": pl.DataFrame(ROWS).write_ipc_stream(None).getvalue(),
    "gzipped Arrow": gzip.compress(pl.DataFrame(ROWS).write_ipc(None).getvalue()),
    "gzipped Parquet": gzip.compress(pd.DataFrame(ROWS).to_parquet()),
    "json in utf-16, crlf and blank lines": JSONL.replace("\n", "\r\n\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(tmp_path, how, expected):
    (tmp_path / "votes.txt").write_bytes(SAVED[how])
    assert read_battles([tmp_path / "votes.txt"]).equals(expected)


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame, pd.DataFrame])
def test_tables_in_python(kind, expected):
    assert read_battles(kind(ROWS)).equals(expected)
    assert read_battles([kind(ROWS[:2]), kind(ROWS[2:])]).equals(expected)
    assert "<table 1>, row 2" in refusal(read_battles, kind([vote(), vote(None)]))
    assert "A dict cannot be read" in refusal(read_battles, ROWS)


@pytest.mark.parametrize(
    ("encoding", "prompt"),
    [
        ("cp1251", "Напиши короткое стихотворение о зиме и объясни, почему небо голубое"),  # noqa: RUF001
        ("cp1250", "Napiš krátkou báseň o zimě a vysvětli, proč je nebe modré"),
        ("gb18030", "请写一首关于冬天的短诗。"),
        ("cp1252", "Schreibe ein kurzes Gedicht über den Winter"),
        ("cp1252", "¿Por qué es azul el cielo?"),
        ("cp1252", "Não sei como começar a redação"),
        ("cp1252", "Is “fine” worth £5?"),
        ("cp932", "日本の四季について、短い詩を書いてください。"),
        ("cp1252", "Écris un poème « très » court sur l’hiver, à 5 €"),  # noqa: RUF001
    ],
)
def test_a_code_page_is_worked_out_and_named(tmp_path, capsys, encoding, prompt):
    rows = [battle(prompt=prompt)] * 3
    (tmp_path / "a.csv").write_bytes(as_csv(rows).encode(encoding))
    assert read_battles(tmp_path / "a.csv").equals(read_battles(pl.DataFrame(rows)))
    assert f"read as {encoding}" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_the_first_other_letter_may_come_late(tmp_path, encoding):
    rows = [battle(prompt="What is this? " * 900)] * 30 + [battle(prompt="Crème brûlée, señor?")]
    (tmp_path / "a.csv").write_bytes(as_csv(rows).encode(encoding))
    assert read_battles(tmp_path / "a.csv").equals(read_battles(pl.DataFrame(rows)))


@pytest.mark.parametrize(
    "content", [CSV.encode("cp1252"), CSV.encode().replace(b"le-3", b"l\xe9-3")], ids=["few", "bad"]
)
def test_a_guess_shows_once_how_words_came_out(tmp_path, capsys, content):
    (tmp_path / "a.csv").write_bytes(content)
    first = read_battles(tmp_path / "a.csv", reader := Reader())["model_a"][0]
    (said,) = capsys.readouterr().err.splitlines()
    assert f"gives '{first.removesuffix('-0')} " in said
    assert "Save it as UTF-8" in said
    assert not reader.warnings


def test_a_named_encoding_leaves_nothing_to_guess(tmp_path, expected):
    (tmp_path / "a.csv").write_bytes(CSV.encode("cp1252"))
    assert read_with(tmp_path, encoding="cp1252").equals(expected)
    (tmp_path / "a.csv").write_bytes(CSV.encode().replace(b"le-3", b"l\xe9-3"))
    assert "not valid utf-8 text near" in refusal(read_with, tmp_path, encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_prompt_or_template_reads_as_an_editor_saved_it(tmp_path, encoding):
    (tmp_path / "a.txt").write_text(text := "Crème brûlée?\n{prompt}\n", encoding, newline="\r\n")
    assert read_text(tmp_path / "a.txt") == text


def test_a_named_code_page_serves_the_files_that_are_not_unicode(tmp_path):
    for encoding in ("cp1250", "utf-8"):
        (tmp_path / f"{encoding}.csv").write_bytes(f"{HEADER}č,y,a".encode(encoding))
    assert read_with(tmp_path, encoding="cp1250")["model_a"].to_list() == ["č", "č"]
    assert "no encoding 'klingon'" in refusal(read_with, tmp_path, encoding="klingon")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_half_a_character_in_a_text_file(tmp_path, encoding):
    text = as_csv([battle(prompt="cut \ud83d")])
    (tmp_path / "a.csv").write_bytes(text.encode(encoding, "surrogatepass"))
    mended = read_battles(pl.DataFrame([battle(prompt="cut \ufffd")]))
    assert read_with(tmp_path / "a.csv", encoding=encoding).equals(mended)
    assert read_battles(pd.DataFrame([battle(prompt="cut \ud83d")], dtype=object)).equals(mended)


def test_a_workbook_as_people_keep_one(tmp_path):
    row = battle(model_a="007", response_a="=1+1", response_b=2, date=datetime(2025, 1, 31, 9))
    grid = [["Votes"], [], [None, *row], [], [None, *row.values()]]
    path = workbook(tmp_path / "a.xlsx", notes=[["Read me"]], votes=grid)
    assert read_battles(path).equals(read_battles(pl.DataFrame([row])))
    path = workbook(tmp_path / "b.xlsx", may=grid, june=[*grid, grid[-1]])
    assert "'may', 'june'. Choose one with --sheet" in refusal(read_battles, path)
    assert read_with(path, sheet="june").height == 2
    path = workbook(tmp_path / "c.xlsx", old=grid, new=[])
    assert "empty in its sheet 'new'" in refusal(read_with, path, sheet="new")
    assert "#N/A" in refusal(read_battles, write(tmp_path / "d.xlsx", [vote(model_a="#N/A")]))


def test_quotes_between_tabs_are_text_where_every_line_is_a_row(tmp_path):
    texts = ['"Great', '"Great" answer', 'is 12"']
    rows = "".join(f"Hi\t{text}\n" for text in texts)
    (tmp_path / "a.tsv").write_text("prompt\tresponse\n" + rows)
    answers = chats(read_answers(tmp_path / "a.tsv")["conversation"])
    assert [answer[1]["content"] for answer in answers] == texts


@pytest.mark.parametrize(
    ("header", "other", "expected"),
    [
        ("prompt\tresponse", '"Great" answer', ['"Great"', '"Great" answer']),
        ("prompt\tresponse", 'Say "hi"', ['"Great"', 'Say "hi"']),
        ("prompt\tresponse", '"Say ""hi"""', ["Great", 'Say "hi"']),
        ("prompt\tresponse", '"a\tb\nc"', ["Great", "a\tb\nc"]),
        ('"prompt"\t"response"', 'is 12"', ["Great", 'is 12"']),
    ],
)
def test_quoting_between_tabs_is_decided_once_for_the_file(tmp_path, header, other, expected):
    rows = ['Hi\t"Great"', f"Yo\t{other}"]
    for step in (1, -1):
        (tmp_path / "a.tsv").write_text("\r\n".join([header, *rows[::step]]))
        answers = chats(read_answers(tmp_path / "a.tsv")["conversation"])
        assert [answer[1]["content"] for answer in answers] == expected[::step]


def test_a_broken_cell_among_quoted_ones_is_refused(tmp_path):
    (tmp_path / "a.tsv").write_text('"prompt"\t"response"\n"Hi"\t"Say \\"hi\\""\n')
    assert "line 2: a quoted cell" in refusal(read_answers, tmp_path / "a.tsv")


def test_a_header_is_not_found_inside_a_cell(tmp_path):
    prompts = ["Fix this:\nprompt,response\nhi,bye", "| model | score |"]
    path = write(tmp_path / "a.csv", [{"id": 1, "prompt": prompt} for prompt in prompts])
    assert len(read_prompts(path)) == 2


def test_a_json_column_that_starts_late_is_not_missed(tmp_path):
    path = write(tmp_path / "votes.jsonl", [battle(), battle(language="pl")])
    assert [chunk["language"].item() for chunk in load_votes([path]).text_chunks(rows=1)] == [
        None,
        "pl",
    ]


BROKEN = [
    ("a.csv", b"", "is empty"),
    ("a.parquet", b"", "is empty"),
    ("a.jsonl", b" \n\n", "is empty"),
    ("a.json", b"[]", "is empty"),
    ("a.csv", HEADER.encode(), "no rows"),
    ("a.csv", b"model_a,model_b,result\nx,y,a\n", "no column winner"),
    ("a.csv", b"model_a,model_b,winner,Winner\nx,y,a,b\n", "2 columns named winner"),
    ("a.csv", f"{HEADER}x,y,a\n\nx,y\n".encode(), "(line 4): the row has 2 cells"),
    ("a.csv", f"{HEADER}x,y,a,b\n".encode(), "(line 2): the row has 4 cells"),
    ("a.csv", f'{HEADER}x,"y,a\nx,y,b\n'.encode(), "line 2: a quoted cell"),
    ("a.csv", f'{HEADER}x,"y\nz",a\n\nx,y,c\n'.encode(), "row 2 (line 5)"),
    ("a.csv", (CSV * 200).encode() + b"l\xe9,y,a", "Save it as UTF-8"),
    ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "cannot be read"),
    ("a.jsonl", JSONL.encode()[:-9], "(line 5): it is not valid JSON"),
    ("a.csv", f"{HEADER}x,y,a\nmodel_b,model_a,winner\nx,y,a".encode(), "in another order"),
    ("a.json", b"[1]", "must be a JSON object"),
    ("a.parquet", b"PAR1 and the rest was lost", "damaged Parquet"),
    ("a.parquet", b"version https://git-lfs", "not a Parquet file"),
    ("a.xlsx", b"PK\x03\x04", "no sound Excel workbook"),
    ("a.xls", b"\xd0\xcf\x11\xe0\xa1", "old kind"),
    ("a.arrow", b"ARROW1\0\0 and the rest was lost", "damaged Arrow"),
    ("a.pkl", pickle.dumps(ROWS), "pickle"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BROKEN, ids=[case[2] for case in BROKEN])
def test_a_broken_file_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    said = refusal(read_battles, [tmp_path / name])
    assert said.startswith(str(tmp_path / name))
    assert cause in said


def test_a_parquet_file_with_no_rows(tmp_path):
    pl.DataFrame([vote()]).clear().write_parquet(tmp_path / "votes.parquet")
    assert "no rows" in refusal(read_battles, [tmp_path / "votes.parquet"])


def test_parquet_text_is_not_read_for_a_board(tmp_path):
    path = tmp_path / "votes.parquet"
    pl.DataFrame([battle(prompt="x" * 999)]).write_parquet(path, compression="uncompressed")
    path.write_bytes(path.read_bytes().replace(b"x" * 999, b"\xff" * 999))
    assert read_battles([path], text=False).height == 1
    assert "damaged" in refusal(read_battles, [path])


def test_folders_and_globs_name_each_file_once(tmp_path):
    files = [write(tmp_path / name, [vote()]) for name in ("a.csv", "b/c.parquet", "d.jsonl.gz")]
    for other in ("README.md", ".hidden.csv", "dataset_info.json"):
        (tmp_path / other).write_text("not votes")
    assert expand_sources([tmp_path]) == files
    assert expand_sources([f"{tmp_path}/**/*.parquet"]) == [files[1]]
    sources = [files[2], tmp_path / "b/../d.jsonl.gz", tmp_path]
    assert expand_sources(sources) == [files[2], *files[:2]]
    assert read_battles(sources).height == 3


def test_a_reader_sees_one_state_of_a_folder(tmp_path):
    reader = Reader()
    write(tmp_path / "a.csv", [vote()])
    tables = reader.open(tmp_path)
    write(tmp_path / "b.csv", [vote()])
    assert reader.open(tmp_path) == tables
    assert len(Reader().open(tmp_path)) == 2


def test_sources_that_name_nothing(tmp_path):
    assert "does not exist" in refusal(expand_sources, [tmp_path / "votes.csv"])
    assert "No file matches" in refusal(expand_sources, [f"{tmp_path}/*.csv"])
    assert "holds no Parquet" in refusal(expand_sources, [tmp_path])
    assert "name is empty" in refusal(expand_sources, [""])
    assert "No file was named" in refusal(expand_sources, [])
    os.mkfifo(tmp_path / "pipe")
    assert "pipe" in refusal(expand_sources, [tmp_path / "pipe"])


def test_a_folder_with_one_table_in_two_formats_is_not_counted_twice(tmp_path):
    for name in ("votes.csv", "votes.parquet"):
        write(tmp_path / name, [vote()])
    assert "same rows twice" in refusal(expand_sources, [tmp_path])


def test_a_prompt_with_two_tags_for_a_category_is_labelled_by_the_one_a_domain_reads(tmp_path):
    path = tmp_path / "prompts.jsonl"
    rows = [
        {"prompt": text, "category_tag": {"math_v0.1": {"math": tag}}, "math_prompt": not tag}
        for text, tag in (("Add 2 and 2.", True), ("Name a fruit.", False))
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    assert [labels["tag.category"] or "" for labels in read_prompts(path).values()] == ["math", ""]
