"""Threads as spans, in the OpenTelemetry GenAI conventions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from otel_runtree.model.span import STATUS_ERROR, STATUS_UNSET, Attributes, Origin, Span
from otel_runtree.sources.transcripts.model_calls import CallUsage
from otel_runtree.sources.transcripts.thread import InputMessage, Reply, Session, TextPart, Thread, ToolUse, derived_id


def session_spans(session: Session, trace_id: str | None = None, parent_id: str | None = None) -> Iterator[Span]:
    """The session as a trace of its own, or as a branch of another. A session in which nothing was said has none."""
    return _Writer(session, trace_id or session.trace_id, parent_id).spans() if session.threads else iter(())


def gen_ai_usage(tokens_in: int | None, tokens_out: int | None, cost: float | None) -> Attributes:
    fields = {"input_tokens": tokens_in, "output_tokens": tokens_out, "cost": cost}
    return {f"gen_ai.usage.{name}": value for name, value in fields.items() if value is not None}


class _Writer:
    def __init__(self, session: Session, trace_id: str, parent_id: str | None) -> None:
        self._session, self._trace_id, self._parent_id = session, trace_id, parent_id
        version = {"service.version": session.version} if session.version else {}
        self._origin = Origin({"service.name": session.agent, **version})
        self._calls_without_span: dict[str, list[CallUsage]] = defaultdict(list)
        for call in session.calls.values():
            self._calls_without_span[call.id.partition("#")[0]].append(call)

    def spans(self) -> Iterator[Span]:
        main, *others = self._session.threads.values()
        others = [thread for thread in others if _own_replies(thread) or thread.unanswered]
        if not (_own_replies(main) or main.unanswered or others or self._calls_without_span):
            return
        threads = {thread.id: thread for thread in (main, *others)}
        tools = {tool.id for thread in threads.values() for reply in _own_replies(thread) for tool in _tools(reply)}
        spans = []
        for thread in others:
            if thread.started_by in tools:
                parent_id = self._id("tool", thread.started_by)
            else:
                parent_id = self._id("agent", threads.get(thread.parent_id or "", main).id)
            spans += self._thread(thread, thread.name or "sub-agent", parent_id)
        root, *main_spans = self._thread(main, main.name or self._session.agent, self._parent_id)
        for call in (call for calls in self._calls_without_span.values() for call in calls):
            spans.append(self._call_span(call, root.span_id, call.at_ns))
        spans += main_spans
        # Background agents outlive the main thread's last line.
        times = [time for span in (root, *spans) for time in (span.start_ns, span.end_ns) if time]
        root.start_ns, root.end_ns = min(times, default=0), max(times, default=0)
        yield root
        yield from spans

    def _thread(self, thread: Thread, name: str, parent_id: str | None) -> list[Span]:
        """The spans of one thread, beginning with the agent's own."""
        attributes = {"gen_ai.agent.name": name, "gen_ai.conversation.id": self._session.id}
        agent = self._span("invoke_agent", name, self._id("agent", thread.id), parent_id, attributes)
        agent.start_ns, agent.end_ns = thread.start_ns, thread.now_ns + 1
        spans, history, unfinished = [agent], [], 0
        for reply in thread.replies:
            if reply.is_copy:
                # A sub-agent's copy repeats what its parent's thread has just shown.
                history += _replayed(reply) if parent_id == self._parent_id else []
                continue
            calls = self._calls_without_span.pop(reply.id, [])
            unfinished += sum(not call.finished for call in calls)
            spans += self._reply(reply, history, calls, agent.span_id)
            history = []
        if thread.unanswered:
            last = Reply(f"{thread.id}/unanswered", thread.unanswered, thread.now_ns, thread.now_ns)
            spans += self._reply(last, history, [], agent.span_id)
        if (own := _own_replies(thread)) and own[-1].error:
            agent.status = STATUS_ERROR
        if unfinished:
            agent.attributes["runtree.warning.usage_lower_bound"] = (
                f"The transcript lacks the final usage of {unfinished} of this agent's model calls, "
                "so its output tokens and cost may be too low."
            )
        return spans

    def _reply(self, reply: Reply, history: list[Any], calls: list[CallUsage], agent_id: str) -> Iterator[Span]:
        span_id = self._id("call", reply.id)
        own = next((call for call in calls if call.id == reply.id), None)
        span = self._call_span(own, agent_id, 0) if own else self._span("chat", "", span_id, agent_id, {})
        span.start_ns, span.end_ns = reply.start_ns, reply.end_ns
        span.attributes["runtree.messages_are_new"] = not history
        if history or reply.inputs:
            span.attributes["gen_ai.input.messages"] = [*history, *map(_input_message, reply.inputs)]
        if reply.parts:
            span.attributes["gen_ai.output.messages"] = [_output_message(reply)]
        if reply.error:
            span.status, span.status_message = STATUS_ERROR, reply.error
        yield span
        yield from (self._call_span(call, agent_id, reply.end_ns) for call in calls if call is not own)
        yield from (self._tool(tool, agent_id) for tool in _tools(reply))

    def _call_span(self, call: CallUsage, parent_id: str, at_ns: int) -> Span:
        """The span of a model call, with its usage but no messages."""
        details = {
            "gen_ai.provider.name": self._session.provider,
            "gen_ai.response.id": call.id,
            "gen_ai.response.model": call.model,
            "gen_ai.usage.cache_read.input_tokens": call.cache_read,
            "gen_ai.usage.cache_creation.input_tokens": call.cache_write,
            "gen_ai.usage.reasoning.output_tokens": call.reasoning,
            "runtree.usage.cache_write_1h_tokens": call.cache_write_1h,
            "runtree.usage.web_searches": call.web_searches,
            "runtree.usage.speed": call.speed,
            "runtree.usage.inference_geo": call.inference_geo,
        }
        attributes = gen_ai_usage(call.input, call.output, call.cost) if call.input or call.output else {}
        attributes |= {key: value for key, value in details.items() if value}
        span = self._span("chat", call.model or "", self._id("call", call.id), parent_id, attributes)
        span.start_ns = span.end_ns = at_ns
        return span

    def _tool(self, tool: ToolUse, agent_id: str) -> Span:
        fields = {"name": tool.name, "call.id": tool.id, "call.arguments": tool.arguments, "call.result": tool.result}
        attributes = {f"gen_ai.tool.{key}": value for key, value in fields.items() if value is not None}
        span = self._span("execute_tool", tool.name, self._id("tool", tool.id), agent_id, attributes)
        span.start_ns, span.end_ns = tool.start_ns, tool.end_ns
        span.status = STATUS_ERROR if tool.failed else STATUS_UNSET
        return span

    def _span(self, operation: str, name: str, span_id: str, parent_id: str | None, attributes: Attributes) -> Span:
        attributes["gen_ai.operation.name"] = operation
        title = f"{operation} {name}".strip()
        return Span(self._trace_id, span_id, parent_id, title, 0, 0, attributes, origin=self._origin)

    def _id(self, kind: str, name: str) -> str:
        return derived_id(8, self._parent_id or "", self._session.id, kind, name)


def _own_replies(thread: Thread) -> list[Reply]:
    return [reply for reply in thread.replies if not reply.is_copy]


def _tools(reply: Reply) -> list[ToolUse]:
    return [part for part in reply.parts if isinstance(part, ToolUse)]


def _input_message(message: InputMessage) -> dict[str, Any]:
    return {"role": message.role, "parts": [{"type": "text", "content": message.text}]}


def _output_message(reply: Reply) -> dict[str, Any]:
    parts = [
        {"type": part.kind, "content": part.text}
        if isinstance(part, TextPart)
        else {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
        for part in reply.parts
    ]
    return {"role": "assistant", "parts": parts}


def _replayed(reply: Reply) -> list[dict[str, Any]]:
    results = [{"type": "tool_call_response", "id": tool.id, "response": tool.result} for tool in _tools(reply)]
    tool_messages = [{"role": "tool", "parts": [result]} for result in results]
    return [*map(_input_message, reply.inputs), _output_message(reply), *tool_messages]
