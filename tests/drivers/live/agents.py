"""Small agent runs, through the real SDK or as records, and a sink that keeps what it gets."""

import json
import os
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_runtree.model.span import FLAG_PARENT_IS_REMOTE, Span

ROOT = Path(__file__).parents[3]
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "planner"}


def tool_attributes(name, result="done"):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.result": result}


def tracer_with(processor, **options):
    provider = TracerProvider(shutdown_on_exit=False, **options)
    provider.add_span_processor(processor)
    return provider.get_tracer("test")


def agent(tracer, context=None):
    return tracer.start_as_current_span("invoke_agent planner", context, attributes=AGENT)


def start_tool(tracer, name, parent=None, result="done"):
    context = parent and trace.set_span_in_context(parent)
    return tracer.start_span(f"execute_tool {name}", context, attributes=tool_attributes(name, result))


def run(tracer, *tools, context=None):
    """One agent that calls the tools. Returns the trace id."""
    with agent(tracer, context) as root:
        for name in tools or ["search"]:
            start_tool(tracer, name).end()
    return trace_id(root)


def replaying_run(tracer, calls, result=lambda call: os.urandom(2000).hex(), pause=0.0):
    """A coding agent's loop: each model call replays the history, and each tool returns 4 kB. Returns the trace id."""
    history = json.dumps({"role": "user", "parts": [{"type": "text", "content": "Mend the build."}]})
    with agent(tracer) as root:
        for call in range(calls):
            asked = {"type": "tool_call", "id": f"call{call}", "name": "read", "arguments": {"file": call}}
            reply = json.dumps({"role": "assistant", "parts": [asked]})
            chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "model"}
            messages = {"gen_ai.input.messages": f"[{history}]", "gen_ai.output.messages": f"[{reply}]"}
            tracer.start_span("chat model", attributes=chat | messages).end()
            text = result(call)
            with start_tool(tracer, "read", result=text) as tool:
                tool.set_attribute("gen_ai.tool.call.id", asked["id"])
            answer = {"role": "tool", "parts": [{"type": "tool_call_response", "id": asked["id"], "response": text}]}
            history += f", {reply}, {json.dumps(answer, ensure_ascii=False)}"
            time.sleep(pause)
    return trace_id(root)


def trace_id(span):
    return f"{span.get_span_context().trace_id:032x}"


def span_id(span):
    return f"{span.get_span_context().span_id:016x}"


def remote_parent(trace_number=0xABC):
    parent = trace.SpanContext(trace_number, 0xDEF, is_remote=True, trace_flags=trace.TraceFlags(1))
    return trace.set_span_in_context(trace.NonRecordingSpan(parent))


def record(trace_number, number, parent=1, *, remote=False, result="done"):
    """Span 1 is the agent, and a root unless `remote`. Any other is a call of the tool `tool<number>`."""
    if number == 1:
        parent = 0xDEF if remote else None
    return Span(
        f"{trace_number:032x}",
        f"{number:016x}",
        parent and f"{parent:016x}",
        "invoke_agent planner" if number == 1 else f"execute_tool tool{number}",
        1_800_000_000 * 10**9 + number * 1000,
        1_800_000_000 * 10**9 + (10**9 if number == 1 else number * 1000 + 500),
        AGENT if number == 1 else tool_attributes(f"tool{number}", result),
        flags=FLAG_PARENT_IS_REMOTE if remote else 0,
    )


def tools_of(item):
    return [node["name"] for node in item["run_tree"] if node["run_type"] == "tool"]


def items_in(folder):
    return {path.stem: json.loads(path.read_bytes()) for path in Path(folder).glob("*.json")}


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)
    return result


def lines_in(file):
    return [json.loads(line) for line in Path(file).read_bytes().splitlines()] if Path(file).exists() else []


def codes_of(item):
    return [warning["code"] for warning in item.get("warnings", ())]


def helpers_of(pid=None):
    """The helper processes that a process has started, and that are running."""
    import psutil

    name, processes = f"otel-runtree helper of {pid or os.getpid()}", psutil.process_iter(["cmdline"])
    return [process for process in processes if name in (process.info["cmdline"] or ())]


class Kept:
    """While `fault` is set, it is raised instead."""

    def __init__(self, name="kept", fault=None):
        self.name = name
        self.fault = fault
        self.items = []
        self.attempts = 0
        self.closed = 0
        self._open = threading.Event()
        self._open.set()

    def write(self, trace):
        self.attempts += 1
        self._open.wait()
        if self.fault:
            raise self.fault
        self.items.append(trace.item.to_dict())

    def close(self):
        self.closed += 1

    def wait_for(self, count=1):
        eventually(lambda: len(self.items) >= count)
        return self.items[count - 1]

    @contextmanager
    def stuck(self):
        self._open.clear()
        try:
            yield
        finally:
            self._open.set()


PRELUDE = """
import os, sys
import otel_runtree
from opentelemetry import trace
from tests.drivers.live.agents import *
tracer = trace.get_tracer("test")
"""


def script(folder, code, status=0, **variables):
    """Run code in a process of its own, which has the global providers to itself."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=90)
    assert done.returncode == status, done.stderr
    return done
