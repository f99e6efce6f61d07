"""CSV and Parquet files."""

import csv
import io
import sys
from datetime import datetime
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from otel_runtree import ConvertError, convert
from tests.sources.examples import items_of, read

SAMPLE = Path(__file__).parent / "samples" / "phoenix-frame.csv"
ROWS = list(csv.reader(io.StringIO(SAMPLE.read_text("utf-8"))))


def saved(rows, encoding="utf-8", **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def test_a_data_frame_has_python_literals_and_whole_namespaces_in_its_cells():
    [item] = convert(SAMPLE)
    assert [turn.text for turn in item.conversation] == ["Wo steht 「雪国」, bitte?", "Gang 4; ganz oben.\nViel Spaß!"]
    assert (item.usage.input_tokens, item.usage.output_tokens) == (1200, 10)


@pytest.mark.parametrize(
    "content",
    [
        saved(ROWS, "utf-8-sig", delimiter=";"),
        saved(ROWS, "utf-16", delimiter="\t"),
        saved([["Spans of Monday"], [], *ROWS, [""] * 14, *ROWS], lineterminator="\r"),
    ],
    ids=["semicolons", "tabs", "title and repeats"],
)
def test_a_table_as_spreadsheets_save_it_gives_the_same_item(tmp_path, content):
    assert items_of(tmp_path, content) == list(convert(SAMPLE))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(ROWS).replace(b"b2" * 8, b"1.23457E+15"), "a spreadsheet has rounded"),
        (saved(ROWS).partition(b"Gang")[0], "cut short"),
        (saved([*ROWS, [*ROWS[1], "more"]]), "15 cells, but the header has 14"),
        (saved(ROWS).replace("ß".encode(), b"\xdf"), "not UTF-8"),
        (b"PAR1\x15\x04\x15\x00", "Parquet file is damaged"),
    ],
    ids=["rounded id", "torn", "too wide", "code page", "parquet"],
)
def test_damage_is_named(content, cause):
    [problem] = read(content)[1]
    assert cause in problem


def test_parquet_is_read_and_names_its_extra_when_that_is_missing(tmp_path, monkeypatch):
    times = {"start_time": datetime(2026, 9, 21, 10), "end_time": datetime(2026, 9, 21, 10, 0, 2)}
    row = {"id": "b2", "trace_id": "5a", "type": "GENERATION", "output": "Hello.", "usage_details": {"input": 7}}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row | times]), tmp_path / "observations.parquet")
    [item] = convert(tmp_path)
    assert (item.usage.input_tokens, item.started_at, item.duration_ms) == (7, "2026-09-21T10:00:00.000Z", 2000)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ConvertError, match="the extra `parquet`"):
        list(convert(tmp_path))


def test_another_table_in_a_folder_of_traces_is_no_error(tmp_path):
    (tmp_path / "spans.csv").write_bytes(SAMPLE.read_bytes())
    (tmp_path / "people.csv").write_text("name,age\nAda,36\n")
    assert len(list(convert(tmp_path))) == 1


OBSERVATION = "id,traceId,type,startTime,output,model\r\no1,t1,GENERATION,2026-09-21T10:00:00Z,"


def test_a_row_that_is_cut_inside_an_unquoted_cell_is_named():
    [problem] = read(f"{OBSERVATION}Do not".encode())[1]
    assert "cut short: it has 5 cells, but the header has 6" in problem


@pytest.mark.parametrize("answer", ["{1, 2}", "[0x10, (2, 3)]"])
def test_an_answer_that_looks_like_python_stays_as_it_is(tmp_path, answer):
    [item] = items_of(tmp_path, f'{OBSERVATION}"{answer}",gpt-4.1'.encode())
    assert item.conversation[-1].text == answer


def test_a_table_of_chats_needs_no_other_column(tmp_path):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    [item] = items_of(tmp_path, saved([["messages"], [chat]]))
    assert item.messages() == chat
