"""The ways to group runs, as SQL that `stats` and `select` build on."""

from __future__ import annotations

from typing import NamedTuple

from otel_runtree.analysis.index import Index
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.settings import SettingError

CALL_KINDS = ("tool", "agent", "model")
COLUMNS = ("version", "prompt_version", "case_id", "service", "day", "environment", "session", "user", "status")
COST_PLACES = 10
"""An item rounds each cost to this many decimal places, so further digits of a sum are only floating-point error."""
_ATTRIBUTE = "attribute:"
# The error for an unknown key suggests at most this many attributes, to stay readable.
_ATTRIBUTES_LISTED = 20
# A session's label is on each of its traces, so the answer's own columns are needed to count it only once.
_ANSWER = "title AS question, value, kind, given_on, annotator, turn_id"
# A condition after this takes a unary `+`, or SQLite would try each number that it lists for each label.
_MEASURED_LABELS = "FROM labels CROSS JOIN items USING (id) WHERE kind != 'note'"


class Grouping(NamedTuple):
    """The subqueries for one way of grouping. In each, `name` is the group's name, and `:by` is the parameter `by`."""

    by: str
    totals: str
    """One row for each run and group: `number`, `name`, `calls`, `failures`, `cost`, the tokens and `durations`."""
    signals: str
    """`number`, `name` and `signal`."""
    scores: str
    """`number`, `name`, `score`, `value`, `label` and `bad`."""
    labels: str
    """One row for each group and answer: `name`, `question`, `value`, `kind`, `given_on` and `turn_id`."""


def key_of(index: Index, by: str) -> tuple[str, str]:
    """The SQL expression for a run's group in `items`, and the value of its parameter `:by`. Raises SettingError."""
    if by in COLUMNS or by == "agent":
        return f"items.{by}", by
    if by in CALL_KINDS:
        return f"items.{by}s", by
    name = mend_surrogates(by.removeprefix(_ATTRIBUTE))
    expression = "attribute_text(attributes, :by)"
    is_present = index.query(f"SELECT 1 FROM items WHERE {expression} NOT NULL LIMIT 1", {"by": name})
    if is_present or not index.query("SELECT 1 FROM items LIMIT 1"):
        return expression, name
    kept = index.query(f"SELECT DISTINCT key FROM items, json_each(attributes) LIMIT {_ATTRIBUTES_LISTED}")
    others = ", ".join(key for [key] in kept) or "the runs have none; see the setting keep_attributes"
    raise SettingError(
        f"cannot group by {by!r}: choose {', '.join((*CALL_KINDS, *COLUMNS))} or an attribute ({others})"
    )


def grouping(index: Index, by: str | None, condition: str) -> Grouping:
    """The runs that meet the condition, as one group if `by` is None."""
    if by in CALL_KINDS:
        return _by_call_kind(by, condition)
    key, parameter = ("NULL", "") if by is None else key_of(index, by)
    return Grouping(
        parameter,
        f"SELECT number, {key} AS name, 1 AS calls, status IS 'error' AS failures, cost, input_tokens, output_tokens, "
        f"unpriced_calls, duration * 1000 AS durations FROM items WHERE {condition}",
        f"SELECT number, {key} AS name, signals.name AS signal FROM signals CROSS JOIN items USING (number) "
        f"WHERE {condition}",
        f"SELECT number, {key} AS name, scores.name AS score, value, label, bad "
        f"FROM scores CROSS JOIN items USING (number) WHERE {condition}",
        f"SELECT DISTINCT {key} AS name, {_ANSWER} {_MEASURED_LABELS} AND +({condition})",
    )


def _by_call_kind(kind: str, condition: str) -> Grouping:
    """A signal, a score or a label counts for the tool, agent or model that it is about."""
    of_signal, of_label = ("NULL", "NULL") if kind == "model" else (f"signals.{kind}", f"labels.{kind}")
    # A unary `+` keeps SQLite from using an index for `number`, with which it would look up every run for every name.
    return Grouping(
        kind,
        f"SELECT * FROM (SELECT +number AS number, name, calls, failures, cost, input_tokens, output_tokens, "
        f"unpriced_calls, durations FROM call_totals WHERE kind = :by) WHERE {condition}",
        f"SELECT number, {of_signal} AS name, signals.name AS signal FROM signals "
        f"WHERE {of_signal} NOT NULL AND {condition}",
        f"SELECT number, {kind} AS name, scores.name AS score, value, label, bad FROM scores "
        f"WHERE {kind} NOT NULL AND {condition}",
        f"SELECT DISTINCT {of_label} AS name, {_ANSWER} {_MEASURED_LABELS} AND {of_label} NOT NULL AND +({condition})",
    )
