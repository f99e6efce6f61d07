"""Test cases from runs: a line for each distinct task, in the form that Inspect AI and `otel_runtree.cases` read."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from otel_runtree.analysis.diff.attempts import Attempt, Side, attempts_of
from otel_runtree.analysis.diff.pairing import by_key, words_id
from otel_runtree.analysis.diff.verdicts import Verdicts
from otel_runtree.analysis.steps import Step, compared_turns
from otel_runtree.dialects.message import placeholders_in
from otel_runtree.model.cases import CASES_VERSION
from otel_runtree.model.item import Item
from otel_runtree.model.seen import is_redacted

Json = dict[str, Any]
_LABEL_KEYS = ("question", "value", "annotator", "store", "turn_id")


def case_lines(side: Side, verdicts: Verdicts, redact: Callable[[str], str], losses: Counter[str]) -> Iterator[Json]:
    """`redact` is applied to the labels, since a note may quote what the run was redacted of."""
    attempts = attempts_of(side)
    losses["runs left out, as they have none of the user's words"] += sum(not attempt.messages for attempt in attempts)
    labels = defaultdict(list)
    for item_id, *row in side.index.query(f"SELECT id, {', '.join(_LABEL_KEYS)} FROM labels"):
        label = {key: value for key, value in zip(_LABEL_KEYS, row, strict=True) if value is not None}
        labels[item_id].append(label | ({"value": redact(row[1])} if isinstance(row[1], str) else {}))
    for case_id, repeats in _distinct([attempt for attempt in attempts if attempt.messages]).items():
        approved = [attempt for attempt in repeats if verdicts.of(side.index, attempt).get("person") == {"": True}]
        labelled = [attempt for attempt in repeats if not labels.keys().isdisjoint(attempt.item_ids)]
        # The source is the latest run that people passed, else the latest that has labels, else the latest of all.
        source = (approved or labelled or repeats)[-1]
        items = {item_id: item for item_id in source.item_ids if (item := side.index.current_item(item_id))}
        if len(items) < len(source.traces):
            losses["cases left out, as their runs were deleted meanwhile"] += 1
            continue
        # A session's label is on each of its traces.
        own_labels = {tuple(label.items()): label for item_id in items for label in labels.get(item_id, ())}
        line = _line(case_id, source, items, losses, is_approved=bool(approved))
        line["metadata"] |= {"runs": len(repeats), "labels": list(own_labels.values())}
        yield line


def _distinct(attempts: list[Attempt]) -> dict[str, list[Attempt]]:
    """A run without a case id is a repeat of the case that has its words."""
    named = {words_id(attempt): attempt.case_id for attempt in attempts if attempt.case_id}
    return by_key(attempts, lambda attempt: attempt.case_id or named.get(attempt.key) or attempt.key)


def _line(case_id: str, source: Attempt, items: dict[str, Item], losses: Counter[str], *, is_approved: bool) -> Json:
    turns = {item_id: compared_turns(item) for item_id, item in items.items()}

    def text_of(step: Step) -> str:
        return turns[step.item_id][step.text.turn].text

    said = list(map(text_of, source.messages))
    losses["cases whose input is masked or cut, and may need test values"] += any(map(is_redacted, said))
    losses["cases whose input only names an image or a file"] += any(map(placeholders_in, said))
    first = next(iter(items.values()))
    about = {"ids": list(items), "session_id": first.session_id, "version": first.version, "time": first.started_at}
    line: Json = {
        "id": case_id,
        "input": said[0] if len(said) == 1 else [{"role": "user", "content": text} for text in said],
    }
    metadata: Json = {"source": {key: value for key, value in about.items() if value}}
    if is_approved:
        line |= {"target": text_of(source.answer)} if source.answer else {}
        calls = [turns[step.item_id][step.text.turn] for step in source.calls]
        metadata["calls"] = [{"tool": call.tool, "arguments": call.arguments} for call in calls]
    return line | {"metadata": metadata, "cases_version": CASES_VERSION}
