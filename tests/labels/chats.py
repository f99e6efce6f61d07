"""Chats in which each message is a trace of its own, and the commands that read their labels."""

import json

import otel_runtree
from otel_runtree.model.span import Origin
from otel_runtree.otlp import otlp_json
from tests.builders import agent, assistant, call, llm, result, tool, user
from tests.labels.stores import command, labels


def trace_id(number):
    return f"{number:032x}"


def message(number, question, answer, *, session="s1", history=(), orders=(), service="shop", version=None):
    """The spans of one trace: the root, a model call and a tool call for each order, and the last model call."""
    at, heard = 1000 * number, [*history, user(question)]
    resource = {"service.name": service} | ({"service.version": version} if version else {})
    fields = {"trace_id": trace_id(number), "origin": Origin(resource=resource, scope_name="app")}
    spans = [root := agent("desk", None, at, at + 900, {"session.id": session}, **fields)]
    for step, order in enumerate(orders):
        start, call_id = at + 100 * step, f"call_{number}_{step}"
        asked = assistant(f"I will refund {order}.", call("refund", call_id, order=order))
        spans.append(llm(root, start, start + 40, heard, asked, **fields))
        spans.append(
            tool("refund", root, start + 50, start + 90, call_id, f"done {order}", f'{{"order": "{order}"}}', **fields)
        )
        heard = [*heard, asked, result(call_id, f"done {order}")]
    return [*spans, llm(root, at + 800, at + 850, heard, assistant(answer), **fields)]


def write_spans(path, *traces):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(otlp_json.encode_traces(spans) + b"\n" for spans in traces if spans))
    return path


def store(folder, *traces, by="trace"):
    """Convert the traces into the folder, and return its items by id."""
    command("convert", write_spans(folder.parent / "spans.jsonl", *traces), "--by", by, "--to", folder)
    return {item.id: item for item in otel_runtree.load(folder)}


def judge(folder, name, *records):
    path = folder.parent / f"{name}.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    imported = labels(folder, "--import", path)
    assert imported.exit_code == 0, imported.output
    return imported


def chosen(folder, where, *flags):
    lines = command("export", folder, "--format", "trl", "--where", where, *flags).stdout.splitlines()
    return [json.loads(line)["item_id"] for line in lines]


def counted(folder, *flags):
    return json.loads(command("stats", folder, "--json", *flags).stdout)["total"]["labels"]
