"""A task as one item. Each stage is a run, which holds the calls counted by the move that left that stage."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from msgspec.structs import replace

from otel_runtree.drivers.offline.sending import Sender
from otel_runtree.model.item import Item
from otel_runtree.model.settings import reject_unknown, resolve
from otel_runtree.model.span import Span, Trace
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings, Skipped
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import Target, open_sink, target_name
from otel_runtree.sources.transcripts.lines import time_ns
from otel_runtree.sources.transcripts.model_calls import CallUsage
from otel_runtree.sources.transcripts.sessions import read_sessions
from otel_runtree.sources.transcripts.spans import gen_ai_usage, session_spans
from otel_runtree.sources.transcripts.thread import Session, Thread, derived_id
from otel_runtree.tasks.events import Event, TaskError, figures_of
from otel_runtree.tasks.ledger import LedgerSettings, StageUsage, open_ledger
from otel_runtree.tasks.transcript import AGENTS


def export_task(slug: str, targets: Sequence[Target], settings: Mapping[str, Any]) -> Item:
    reject_unknown(settings, LedgerSettings, ItemSettings, SinkSettings)
    if "prices" in settings:
        raise TypeError("an export takes no `prices`, since each cost was frozen by its move")
    item_settings = dataclasses.replace(resolve(ItemSettings, settings), prices=None)
    with open_ledger(resolve(LedgerSettings, settings), write=False) as ledger:
        trace_parts = ledger.events(slug), ledger.stage_usage(slug), ledger.revision(slug)
    failures: list[str] = []
    with ExitStack() as stack:
        senders = []
        for target in targets:
            sender = Sender(target_name(target), open_sink(target, resolve(SinkSettings, settings)), failures.append)
            senders.append(stack.enter_context(closing(sender)))
        with_spans = any(getattr(sender.sink, "needs_spans", False) for sender in senders)
        finished = ItemBuilder(item_settings, with_spans=with_spans).build(_trace(*trace_parts))
        if isinstance(finished, Skipped):
            raise TaskError(f"the settings leave the task {slug!r} out ({finished.reason})")
        for sender in senders:
            sender.send(finished)
    if failures:
        raise TaskError("; ".join(failures))
    return finished.item


def _trace(events: list[Event], usages: list[list[StageUsage]], revision: int) -> Trace:
    """The task as spans: a root, a span for each stage, and under each stage the spans of its transcripts."""
    slug, trace_id = events[0].task, derived_id(16, events[0].task, events[0].time)
    # The added nanoseconds keep moves of one millisecond in order.
    times = [time_ns(event.time) + position for position, event in enumerate(events)]
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": slug}
    root = Span(trace_id, derived_id(8, trace_id), None, slug, times[0], times[-1] + 1, attributes)
    spans, transcripts = [root], _Transcripts()

    def stage(name: str, position: int, start_ns: int, end_ns: int) -> Span:
        span_id = derived_id(8, trace_id, str(position))
        step = {"gen_ai.operation.name": "invoke_workflow", "runtree.step": True}
        spans.append(Span(trace_id, span_id, root.span_id, name, start_ns, end_ns, step))
        return spans[-1]

    for position, (event, counted) in enumerate(zip(events, usages[:-1], strict=True)):
        stated = gen_ai_usage(event.tokens_in, event.tokens_out, event.cost)
        if event.from_stage or stated:
            left = stage(event.from_stage or "before", position, times[max(position - 1, 0)], times[position])
            recorded = event.tokens_in, event.tokens_out, event.cost
            calls = [call for usage in counted for call in usage.calls.values()]
            # If the user gave the figures, they go on the stage's span and the calls carry none.
            is_overridden = not counted or figures_of(calls) != recorded
            if is_overridden:
                left.attributes |= stated
            for usage in _by_session(counted):
                spans += transcripts.spans(usage, left, with_usage=not is_overridden)
    current = stage(events[-1].to_stage, len(events), times[-1] + 1, times[-1] + 1)
    for usage in _by_session(usages[-1]):
        spans += transcripts.spans(usage, current, with_usage=True)
    return Trace(trace_id, spans, revision=revision)


def _by_session(usages: list[StageUsage]) -> list[StageUsage]:
    """Join the readings of each session. Hooks and the move may all have read it during one stage."""
    joined: dict[tuple[str, str], StageUsage] = {}
    for usage in usages:
        calls = joined.setdefault((usage.agent, usage.session_id), replace(usage, calls={})).calls
        for key, call in usage.calls.items():
            calls[key] = calls[key].plus(call) if key in calls else call
    return [usage for usage in joined.values() if usage.calls]


class _Transcripts:
    """Assigns each reply in a transcript to one stage: the first that counted its call."""

    def __init__(self) -> None:
        self._sessions: dict[tuple[str, str], Session | None] = {}
        self._assigned: dict[tuple[str, str], int] = {}

    def spans(self, usage: StageUsage, stage: Span, *, with_usage: bool) -> Iterator[Span]:
        without_usage = {key: CallUsage(key, call.model, call.at_ns) for key, call in usage.calls.items()}
        provider = AGENTS[usage.agent].provider
        part = Session(usage.session_id, usage.agent, provider, calls=usage.calls if with_usage else without_usage)
        if whole := self._session(usage):
            part.threads = {key: self._part(whole, thread, part) for key, thread in whole.threads.items()}
        else:
            part.thread(usage.session_id)
            gone = f"The transcript of session {usage.session_id} is gone, so this stage has its usage but no words."
            stage.attributes["runtree.warning.transcript_missing"] = gone
        return session_spans(part, stage.trace_id, stage.span_id)

    def _session(self, usage: StageUsage) -> Session | None:
        key = usage.agent, usage.session_id
        if key not in self._sessions:
            found = usage.path if usage.path.is_file() else AGENTS[usage.agent].find_session(usage.session_id)
            self._sessions[key] = next(read_sessions([found]), None) if found else None
        return self._sessions[key]

    def _part(self, whole: Session, thread: Thread, part: Session) -> Thread:
        """A stage's part of a thread: every reply up to the last one whose call it counted, but for other tasks'.

        Errors and interrupts have no call, so they go with the next reply that has one.
        """
        next_reply = self._assigned.get((whole.id, thread.id))
        counted = [at for at, reply in enumerate(thread.replies) if reply.id in part.calls and at >= (next_reply or 0)]
        if not counted:
            return replace(thread, replies=[], unanswered=[])
        start = counted[0] if next_reply is None else next_reply
        since = thread.replies[start : counted[-1] + 1]
        replies = [reply for reply in since if reply.id in part.calls or reply.id not in whole.calls]
        self._assigned[whole.id, thread.id] = counted[-1] + 1
        if next_reply is None and not replies[0].inputs:
            # An agent creates the task after it was asked to do it, so the request lies before the baseline.
            requests = [
                message for reply in thread.replies[:start] for message in reply.inputs if message.role == "user"
            ]
            replies[0] = replace(replies[0], inputs=requests[-1:])
        times = [time for reply in replies for time in (reply.start_ns, reply.end_ns)]
        return replace(thread, replies=replies, unanswered=[], start_ns=min(times) - 1, now_ns=max(times))
