"""Plays the generated runs in the script that SCENARIO names, each as one trace, and sends them over OTLP."""

import asyncio
import json
import os
from pathlib import Path

from opentelemetry import _logs, trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

_SCRIPT = json.loads(Path(os.environ["SCENARIO"]).read_text("utf-8"))
AGENTS = _SCRIPT["agents"]
MODEL = "gpt-4.1-mini"
# More than any generated run needs: of attributes or events on a span, of records waiting for export, and of steps.
ENOUGH = 100_000

provider = TracerProvider(span_limits=SpanLimits(max_span_attributes=ENOUGH, max_events=ENOUGH))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=ENOUGH))
trace.set_tracer_provider(provider)
_loggers = LoggerProvider()
_loggers.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(), max_queue_size=ENOUGH))
_logs.set_logger_provider(_loggers)


def functions(name, start, failure=RuntimeError):
    """An agent's tools, as coroutine functions. A tool fails by raising `failure`, and `start` is as for `run`."""
    waiting = [call for step in AGENTS[name]["steps"] for call in step["calls"]]

    def make(tool):
        async def look_up(query: str) -> str:
            """Look something up."""
            call = next(call for call in waiting if (call["tool"], call["arguments"]) == (tool, {"query": query}))
            waiting.remove(call)
            await asyncio.sleep(0.01)
            if "error" in call:
                raise failure(call["error"])
            return call["result"]

        async def delegate(task: str) -> str:
            """Ask a colleague."""
            return await start(tool)(task)

        function = delegate if tool in AGENTS else look_up
        function.__name__ = function.__qualname__ = tool
        return function

    return [make(tool) for tool in sorted({call["tool"] for call in waiting if call["arguments"]})]


def run(start):
    """`start(name)` begins a conversation with an agent, and returns a coroutine function that asks it something."""

    async def main():
        for one in _SCRIPT["runs"]:
            with trace.get_tracer("generated").start_as_current_span("chat", attributes={"session.id": one["agent"]}):
                ask = start(one["agent"])
                for turn in one["user_turns"]:
                    await ask(turn)

    asyncio.run(main())
