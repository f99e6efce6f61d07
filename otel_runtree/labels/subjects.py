"""Looks up in an item what a label is about: its turn, and that turn's span, run, agent and tool."""

from __future__ import annotations

import re
from functools import cached_property

from msgspec.structs import replace

from otel_runtree.labels.rows import Subject, Traced
from otel_runtree.model.erasure import trace_id_in
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode
from otel_runtree.model.questions import turn_ids
from otel_runtree.model.seen import Changes, Seen, SeenTurn, changes_since, fingerprint, seen_in
from otel_runtree.tree.session_versions import possible_sessions
from otel_runtree.tree.sessions import session_id_of

SUBJECTS_KEPT = 8
"""The labelled traces of one session mostly follow each other, so a few items in memory save reading it for each."""

_LEADING_SPAN_ID = re.compile(r"[0-9a-f]{16}\b")


class Subjects:
    """An item's present turns, as labels refer to them."""

    def __init__(self, item: Item) -> None:
        self.item = item
        self._runs = {run.id: run for run in item.run_tree}
        self._positions = {turn_id: position for position, turn_id in enumerate(turn_ids(item))}
        self.of_item = Subject(trace_id=item.trace_id or trace_id_in(item.id) or item.id, task=item.task_description)

    @cached_property
    def seen(self) -> Seen:
        """What someone sees who reads the item now."""
        return seen_in(self.item)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.seen)

    @cached_property
    def seen_by_trace(self) -> dict[str, Seen]:
        """The turns of each trace, if the item joins several."""
        by_trace: dict[str, list[SeenTurn]] = {}
        for turn, seen in zip(self.item.conversation, self.seen, strict=True):
            if trace_id := self._trace_of_run.get(turn.run_id):
                by_trace.setdefault(trace_id, []).append(seen)
        return {trace_id: tuple(turns) for trace_id, turns in by_trace.items()}

    @cached_property
    def traces(self) -> tuple[str, ...]:
        """The joined traces that have turns or calls. One without either has no item that anybody could label."""
        with_calls = (run.trace_id for run in self.item.run_tree if run.trace_id and run.run_type != "chain")
        return tuple(dict.fromkeys([*self.seen_by_trace, *with_calls]))

    @cached_property
    def traced(self) -> Traced:
        item = self.item
        session_id = session_id_of(item)
        is_session = session_id in possible_sessions(item.id) and any(run.trace_id for run in item.run_tree)
        spanless = {None, *(run.id for run in item.run_tree if not run.span_id)}
        tops = [run.span_id for run in item.run_tree if run.span_id and run.parent_id in spanless]
        return Traced(item.started_at, item.environment, session_id if is_session else None, item.source_ids, tops)

    def changes_since(self, seen: Seen, trace_id: str | None = None) -> Changes:
        """What has changed in the whole item, or in the turns that it has from one trace."""
        if trace_id is None:
            return changes_since(seen, self.item, self.seen)
        changes = changes_since(seen, self.item, self.seen_by_trace.get(trace_id, ()))
        # A session leaves out the turns in which a trace repeats an earlier one, so their absence is no change.
        return changes._replace(is_same=not changes.unread)

    def get(self, turn_id: str | None, trace_id: str | None = None) -> Subject | None:
        """The turn with this id. For None, it is the whole run, or the top run of one of the item's traces.

        Returns None if the item has no such turn.
        """
        item = self.item
        if turn_id is None:
            runs = (run for run in item.run_tree if trace_id in (None, run.trace_id))
            # On its OTLP route Potato puts the model's name in `agent_name`, and no turn has an agent.
            agent = item.agent_name if any(turn.agent_id for turn in item.conversation) else None
            return _with_run(replace(self.of_item, agent=agent), next(runs, None))
        if (position := self._positions.get(turn_id)) is None:
            return None
        turn = item.conversation[position]
        run = self._runs.get(turn.run_id or "")
        subject = Subject(
            trace_id=self._trace_of_run.get(turn.run_id) or self.of_item.trace_id,
            span_id=span_id_in(turn_id),
            agent=turn.agent_id,
            tool=turn.tool or (run.name if run and run.run_type in ("tool", "retriever") else None),
            step_type=turn.step_type,
            text=turn.text,
            task=item.task_description,
            turn=position,
            replayed=turn.context,
        )
        return _with_run(subject, run)

    def find(self, turn_id: str, text: str | None) -> str | None:
        """The present id of a turn that has no digest. One that has lost its id is found if no other has its text."""
        if turn_id in self._positions:
            return turn_id
        same = [key for key, position in self._positions.items() if self.item.conversation[position].text == text]
        return same[0] if len(same) == 1 else None

    @cached_property
    def _trace_of_run(self) -> dict[str | None, str | None]:
        """A run without a span names no trace. It is in that of its first child or, failing that, of its parent."""
        traces: dict[str | None, str | None] = {run.id: run.trace_id for run in self.item.run_tree}
        for run in reversed(self.item.run_tree):
            if run.parent_id and traces[run.id] and not self._runs[run.parent_id].trace_id:
                traces[run.parent_id] = traces[run.id]
        for run in self.item.run_tree:
            traces[run.id] = traces[run.id] or traces.get(run.parent_id)
        return traces


def span_id_in(text: str) -> str | None:
    return found[0] if (found := _LEADING_SPAN_ID.match(text)) else None


def _with_run(subject: Subject, run: RunNode | None) -> Subject:
    if run is None:
        return subject
    # Potato's OTLP route uses a span's id as the id of its run. A tool call with no span of its own gets the id of the
    # model span that requested it, which is the start of its turn id.
    span_id, trace_id = run.span_id or span_id_in(run.id) or subject.span_id, run.trace_id or subject.trace_id
    return replace(subject, run_id=run.id, run_type=run.run_type, span_id=span_id, trace_id=trace_id)
