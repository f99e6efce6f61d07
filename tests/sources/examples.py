"""Small traces, and the same traces as the files of other tools."""

import json
from pathlib import Path

from msgspec.structs import replace

from otel_runtree import convert
from otel_runtree.model.span import STATUS_ERROR, Event, Origin, Span, Unreadable
from otel_runtree.otlp import otlp_json
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.sources.files import read_file
from otel_runtree.sources.files.results import Batch
from otel_runtree.sources.langsmith import PostedRuns
from otel_runtree.sources.streams import Content

CORPUS = Path(__file__).parent.parent / "corpus"
CAPTURES = sorted((CORPUS / "captures").iterdir())
START = 1_800_000_000 * 10**9
ORIGIN = Origin({"service.name": "library"}, "shelf", "1.2")
QUESTION = "Wo steht 「雪国」?"
PAYLOAD = json.loads((CORPUS / "langsmith/potato_trace_payload.json").read_bytes())
HAND_WRITTEN = {
    "id": "trace 1",
    "task_description": "Find a book",
    "difficulty": {"level": 3},
    "usage": "a lot",
    "agents": [{"id": "clerk", "colour": "red"}],
    "conversation": [
        {"speaker": "User", "text": "Find a book"},
        {"speaker": "Agent (Action)", "text": "search()", "run_id": "s", "step_type": None, "screenshot": "a.png"},
        {"speaker": "Environment", "text": {"hits": 2}},
    ],
    "run_tree": [
        {"id": "top", "parent_id": None, "name": "clerk", "run_type": "agent", "status": "ok", "turn_range": [0, 2]},
        {"id": "s", "parent_id": "top", "name": "search", "run_type": "tool", "turn_range": [1, 2], "extra": {"n": 1}},
    ],
}


def messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}], ensure_ascii=False)


def agent_run(number=1, question=QUESTION, **attributes):
    """An agent, a model call and a failed tool, `number` seconds after START."""
    trace_id, start = f"{0xABC000 + number:032x}", START + number * 10**9
    top = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "librarian", **attributes}
    call = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": messages("user", question),
        "gen_ai.output.messages": messages("assistant", f"Aisle {number}."),
        "gen_ai.usage.input_tokens": 12,
        "gen_ai.usage.output_tokens": 3,
    }
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
    root = Span(
        trace_id, f"{number:014x}a0", None, "invoke_agent librarian", start, start + 9 * 10**6, top, origin=ORIGIN
    )
    child = replace(root, parent_id=root.span_id)
    return [
        root,
        replace(
            child,
            span_id=f"{number:014x}b0",
            name="execute_tool lookup",
            start_ns=start + 10**6,
            end_ns=start + 2 * 10**6,
            attributes=tool,
            status=STATUS_ERROR,
            status_message="offline",
            events=[Event("exception", start + 2 * 10**6, {"exception.message": "offline"})],
        ),
        replace(
            child,
            span_id=f"{number:014x}c0",
            name="chat",
            start_ns=start + 3 * 10**6,
            end_ns=start + 8 * 10**6,
            attributes=call,
        ),
    ]


def request(spans):
    return json.loads(otlp_json.encode_traces(spans))


def spans_of(otlp_request):
    return otlp_request["resourceSpans"][0]["scopeSpans"][0]["spans"]


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values).encode()


def flat_rows(spans, time=lambda ns: ns):
    return [
        {
            "trace_id": span.trace_id,
            "span_id": span.span_id,
            "parent_span_id": span.parent_id,
            "name": span.name,
            "kind": "INTERNAL",
            "start_time": time(span.start_ns),
            "end_time": time(span.end_ns),
            "attributes": span.attributes,
            "status": {"code": "ERROR" if span.status else "UNSET", "message": span.status_message},
            "events": [{"name": e.name, "timestamp": time(e.time_ns), "attributes": e.attributes} for e in span.events],
            "resource": span.origin.resource,
            "scope": {"name": span.origin.scope_name, "version": span.origin.scope_version},
        }
        for span in spans
    ]


def jaeger_download(spans):
    def tags(attributes):
        return [{"key": key, "type": "string", "value": value} for key, value in attributes.items()]

    def jaeger_span(span):
        own = {"span.kind": "internal", "otel.scope.name": "shelf", "otel.scope.version": "1.2"}
        if span.status:
            own |= {"error": True, "otel.status_description": span.status_message}
        trace_id = span.trace_id.lstrip("0")
        return {
            "traceID": trace_id,
            "spanID": span.span_id,
            "operationName": span.name,
            "references": [{"refType": "CHILD_OF", "traceID": trace_id, "spanID": span.parent_id}]
            if span.parent_id
            else [],
            "startTime": span.start_ns // 1000,
            "duration": (span.end_ns - span.start_ns) // 1000,
            "tags": tags(span.attributes | own),
            "logs": [
                {"timestamp": e.time_ns // 1000, "fields": tags({"event": e.name, **e.attributes})} for e in span.events
            ],
            "processID": "p1",
        }

    processes = {"p1": {"serviceName": "library", "tags": []}}
    return {
        "data": [{"traceID": spans[0].trace_id, "spans": [jaeger_span(span) for span in spans], "processes": processes}]
    }


def read(content):
    """The records in a file's bytes, and a line for each thing that could not be read."""
    records, problems = [], []
    posted_runs = PostedRuns()
    for result in read_file("f", Content([content]), posted_runs):
        if isinstance(result, Batch):
            records += result.decoded.records
            problems += map(str, result.decoded.rejected)
        else:
            problems.append(str(result) if isinstance(result, Unreadable) else result.looks_like)
    posted_runs.finish(posted := Decoded())
    return records + posted.records, problems + list(map(str, posted.rejected))


def items_of(folder, content, **settings):
    """Convert bytes, or a value as JSON."""
    path = folder / "input.json"
    path.write_bytes(content if isinstance(content, bytes) else lines(content))
    return list(convert(path, **settings))
