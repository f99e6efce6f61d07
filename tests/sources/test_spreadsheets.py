"""CSV files that a spreadsheet has saved again in its own locale."""

import csv
import io

import pytest

from otel_runtree import convert

HEADER = [
    *("trace_id", "span_id", "name", "start_time", "duration_ms", "attributes.llm.token_count.prompt"),
    *("attributes.llm.cost.total", "attributes.openinference.span.kind", "attributes.input.value"),
]
PLAIN = {"start": "2026-04-03 15:30:01", "duration": "5250", "tokens": "1200", "cost": "2"}


def row(trace="t1", **cells):
    return [trace, "a", "chat", *(PLAIN | cells).values(), "LLM", "1.200"]


def converted(tmp_path, *rows, header=HEADER, delimiter=";"):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([header, *rows])
    (file := tmp_path / "spans.csv").write_text(text.getvalue(), "utf-8")
    problems = []
    return list(convert(file, on_error=problems.append)), list(map(str, problems))


def figures(item):
    return item.started_at, item.duration_ms, item.usage.input_tokens, item.usage.cost_usd, item.task_description


@pytest.mark.parametrize(
    ("column", "written", "plain"),
    [
        *(("tokens", written, "1200") for written in ("1.200", "1,200", "1\u00a0200", "1'200", "1200,0", "1,20E+03")),
        ("tokens", "1.234.000", "1234000"),
        ("tokens", "\uff11\uff12", "12"),
        *(("duration", written, "5250.5") for written in ("5.250,5", "5,250.5", "5250,5 ms", "5,2505 s")),
        *(("cost", written, "0.125") for written in ("0,125", "$0.125", "0,125 $")),
        *(
            ("start", written, "2026-03-14T15:30:01")
            for written in (
                "26/03/14 15:30:01",
                *("2026/03/14 15:30:01", "14/03/2026 15:30:01", "3/14/26 3:30:01 PM", "14-Mar-2026 15:30:01"),
                *("March 14, 2026, 3:30:01\u202fpm", "2026-03-14 03:30:01 PM", "2026/03/14 17:30:01 +02:00"),
            )
        ),
        ("start", "03.04.2026 0:30:01,25", "2026-04-03T00:30:01.25"),
        ("start", "4/4/2026 12:30:01 AM", "2026-04-04T00:30:01"),
    ],
)
def test_a_cell_that_has_one_reading_gives_the_same_item(tmp_path, column, written, plain):
    expected, _ = converted(tmp_path, row(**{column: plain}))
    assert converted(tmp_path, row(**{column: written})) == (expected, [])


@pytest.mark.parametrize(
    ("ambiguous", "later", "expected"),
    [
        ({"start": "03/04/2026 15:30:01"}, {"start": "14/05/2026 10:00:00"}, ("2026-04-03T15:30:01.000Z", 5250, 1200)),
        ({"start": "03/04/2026 15:30:01"}, {"start": "05/14/2026 10:00:00"}, ("2026-03-04T15:30:01.000Z", 5250, 1200)),
        ({"duration": "5.250", "tokens": "3.000"}, {"cost": "0,5"}, ("2026-04-03T15:30:01.000Z", 5250, 3000)),
        ({"duration": "5.500", "tokens": "3.000"}, {"cost": "0.5"}, ("2026-04-03T15:30:01.000Z", 5.5, 3)),
    ],
)
def test_a_later_row_settles_an_ambiguous_cell(tmp_path, ambiguous, later, expected):
    (first, _), problems = converted(tmp_path, row(**ambiguous), row("t2", **later))
    assert (figures(first), problems) == ((*expected, 2, "1.200"), [])


def test_with_commas_between_its_cells_a_file_has_decimal_points(tmp_path):
    [item], problems = converted(tmp_path, row(duration="5.500", tokens="3,000"), delimiter=",")
    assert (figures(item)[1:3], problems) == ((5.5, 3000), [])


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"start": "03/04/2026 15:30:01"}, "may be 2026-04-03T15:30:01 or 2026-03-04T15:30:01"),
        ({"tokens": "3.000"}, "may be 3.000 or 3000"),
        ({"start": "3/14/2026 15:30"}, "lost its seconds"),
        ({"start": "1,79E+18"}, "has rounded the start_time"),
        ({"start": "46095,4166666667"}, "count of days"),
    ],
)
def test_what_the_file_cannot_settle_is_named_once_and_the_rest_is_kept(tmp_path, cells, words):
    items, [problem] = converted(tmp_path, row(**cells), row("t2", **cells))
    assert "spans.csv:2" in problem and words in problem
    assert [item.usage.cost_usd for item in items] == [2, 2]
    assert {item.usage.input_tokens for item in items} == {None if "tokens" in cells else 1200}


def test_a_file_that_has_both_orders_settles_nothing(tmp_path):
    days = "14/03", "03/14", "03/04"
    _, [problem] = converted(tmp_path, *(row(day, start=f"{day}/2026 10:00:00") for day in days))
    assert "spans.csv:4" in problem


@pytest.mark.parametrize("change", [str.upper, lambda name: name.replace("_", " ").title()])
def test_a_header_in_capitals_or_in_words(tmp_path, change):
    assert converted(tmp_path, row(), header=list(map(change, HEADER))) == converted(tmp_path, row())


def test_rows_of_units_and_totals_are_no_spans(tmp_path):
    units, totals = ["", "", "", "UTC", "ms", "-", "$", "", ""], ["Total", "", "", "", "5.250", "1.200", "2", "", ""]
    assert converted(tmp_path, units, row(), totals) == converted(tmp_path, row())


def test_a_chats_own_columns_stay_as_they_were_typed(tmp_path):
    chat = '[{"role": "user", "content": "Weather?"}, {"role": "assistant", "content": "Rain."}]'
    own = {"value": "1.200", "total_cost": "0,5", "start": "03/04/2026 10:00"}
    [item], problems = converted(tmp_path, [chat, *own.values()], header=["messages", *own])
    assert (item.attributes, problems) == (own, [])


def test_a_request_that_looks_like_a_date_is_the_users_text(tmp_path):
    rows = [[*row(), "03/04/2026 10:00"]]
    assert converted(tmp_path, *rows, header=[*HEADER, "request"]) == converted(tmp_path, row())
