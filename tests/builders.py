"""Small traces, written by hand. Times are milliseconds from a fixed day."""

import itertools
import json
from functools import cache
from pathlib import Path

import jsonschema

from otel_runtree.model.settings import resolve
from otel_runtree.model.span import STATUS_ERROR, Event, Origin, Span, Trace
from otel_runtree.otlp import otlp_json
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings, Skipped

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "tests/corpus"
TRACE_ID = "ab" * 16
EPOCH_NS = 1_798_192_800 * 10**9
_ids = itertools.count(1)


def _with_references_resolved(part, definitions):
    """jsonschema would look a reference up anew for every value, which doubles the time of a validation."""
    if not isinstance(part, dict):
        return part
    if part.keys() == {"$ref"}:
        return _with_references_resolved(definitions[part["$ref"].removeprefix("#/$defs/")], definitions)
    return {key: _with_references_resolved(value, definitions) for key, value in part.items()}


_PUBLISHED_SCHEMA = json.loads((ROOT / "docs/item.schema.json").read_text("utf-8"))
_SCHEMA = jsonschema.Draft202012Validator(_with_references_resolved(_PUBLISHED_SCHEMA, _PUBLISHED_SCHEMA["$defs"]))


def span(name, parent, start, end, attributes=(), *, scope="app", error=None, **fields):
    if error is not None:
        exception = Event("exception", 0, {"exception.type": "RuntimeError", "exception.message": error})
        fields = {"status": STATUS_ERROR, "events": [exception]} | fields
    return Span(
        fields.pop("trace_id", TRACE_ID),
        f"{next(_ids):016x}",
        parent.span_id if isinstance(parent, Span) else parent,
        name,
        EPOCH_NS + start * 10**6,
        None if end is None else EPOCH_NS + end * 10**6,
        dict(attributes),
        origin=fields.pop("origin", Origin(scope_name=scope)),
        **fields,
    )


def agent(name, parent, start, end, attributes=(), **fields):
    stated = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return span(f"invoke_agent {name}", parent, start, end, stated | dict(attributes), **fields)


def llm(parent, start, end, heard=(), said=None, usage=(10, 2), attributes=(), name="chat", **fields):
    stated = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4.1-mini"}
    if heard:
        stated["gen_ai.input.messages"] = json.dumps(list(heard))
    if said:
        stated["gen_ai.output.messages"] = json.dumps([said])
    if usage:
        stated |= tokens(*usage)
    return span(name, parent, start, end, stated | dict(attributes), **fields)


def tool(name, parent, start, end, call_id=None, result=None, arguments=None, **fields):
    stated = {"name": name, "call.id": call_id, "call.result": result, "call.arguments": arguments}
    attributes = {f"gen_ai.tool.{key}": value for key, value in stated.items() if value is not None}
    return span(
        f"execute_tool {name}", parent, start, end, {"gen_ai.operation.name": "execute_tool"} | attributes, **fields
    )


def tokens(tokens_in, tokens_out):
    return {"gen_ai.usage.input_tokens": tokens_in, "gen_ai.usage.output_tokens": tokens_out}


def system(text):
    return {"role": "system", "parts": [{"type": "text", "content": text}]}


def user(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def assistant(*parts):
    return {"role": "assistant", "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]}


def call(name, call_id=None, **arguments):
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def result(call_id, text):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": text}]}


def builder(**settings):
    return ItemBuilder(resolve(ItemSettings, settings))


def build(*records, **settings):
    """The item of a trace, checked for validity, or else the reason why it has none."""
    outcome = builder(**settings).build(Trace(records[0].trace_id, records))
    return outcome.reason if isinstance(outcome, Skipped) else valid(outcome.item)


def valid(item):
    _SCHEMA.validate(json.loads(item.to_json()))
    parents = {None: None}
    for run in item.run_tree:
        assert run.id not in parents
        assert run.parent_id in parents
        assert (run.parent_id is None) == (run is item.run_tree[0])
        parents[run.id] = run.parent_id
    covered = {}
    for index, turn in enumerate(item.conversation):
        run_id = turn.run_id
        while run_id:
            covered.setdefault(run_id, []).append(index)
            run_id = parents[run_id]
    assert {run.id: run.turn_range for run in item.run_tree if run.turn_range} == {
        run_id: (indexes[0], indexes[-1]) for run_id, indexes in covered.items()
    }
    assert len({turn.turn_id for turn in item.conversation}) == len(item.conversation)
    assert all(warning.run_id in parents for warning in item.warnings)
    return item


def turns(item):
    return [(turn.step_type, turn.text) for turn in item.conversation]


def outline(item):
    """Run ids, indented by depth."""
    depths = {None: -1}
    for run in item.run_tree:
        depths[run.id] = depths[run.parent_id] + 1
    return [" " * depths[run.id] + run.id.removeprefix("run-") for run in item.run_tree]


def run_of(item, name):
    return next(run for run in item.run_tree if run.id == f"run-{name}")


def codes(item):
    return {warning.code for warning in item.warnings}


def totals(item):
    return item.usage.input_tokens, item.usage.output_tokens


@cache
def recorded(folder):
    """The records of a recording's traces, the largest trace first."""
    traces = {}
    for file in sorted(folder.glob("*.jsonl")):
        decode = otlp_json.decode_logs if file.stem == "logs" else otlp_json.decode_traces
        for line in file.read_bytes().splitlines():
            for record in decode(line).records:
                traces.setdefault(record.trace_id, []).append(record)
    return sorted(traces.values(), key=len, reverse=True)


def captures():
    return sorted(about.parent for about in (CORPUS / "captures").glob("*/about.json"))
