"""The same spans give the same bytes, whichever driver reads them."""

import enum
import json
import random

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otel_runtree import RunTreeSpanExporter, RunTreeSpanProcessor, convert
from otel_runtree.otlp import otlp_json, otlp_proto
from otel_runtree.sources.sdk import read_span
from tests.drivers.live.agents import ROOT, agent, remote_parent, start_tool
from tests.slow import mostly_slow

CAPTURES = sorted(ROOT.glob("tests/corpus/captures/*/traces.jsonl"))


class Operation(enum.StrEnum):
    CHAT = "chat"


class Score(float):
    """As a float of NumPy is."""


class Markup(str):
    __slots__ = ()


def as_sdk_span(span):
    def context(span_id, is_remote=False):
        return trace.SpanContext(int(span.trace_id, 16), int(span_id, 16), is_remote, trace.TraceFlags(1))

    origin = span.origin
    return ReadableSpan(
        span.name,
        context(span.span_id),
        span.parent_id and context(span.parent_id, span.parent_is_remote),
        Resource(origin.resource),
        span.attributes,
        [Event(event.name, event.attributes, event.time_ns) for event in span.events],
        kind=trace.SpanKind(max(0, span.kind - 1)),
        status=trace.Status(trace.StatusCode(span.status), span.status_message or None),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=InstrumentationScope(origin.scope_name, origin.scope_version),
    )


def lines_of(folder):
    return sorted(path.read_bytes().rstrip() for path in folder.glob("*.json"))


@pytest.mark.parametrize("capture", mostly_slow(CAPTURES), ids=lambda path: path.parent.name)
def test_a_capture_gives_the_same_bytes_through_processor_exporter_and_convert(capture, tmp_path):
    lines = capture.read_bytes().splitlines()
    spans = [as_sdk_span(span) for line in lines for span in otlp_json.decode_traces(line).records]
    random.Random(0).shuffle(spans)
    # A function keeps the engine in this process, which saves starting two helpers for each capture.
    on_a_thread = {"grace": 60, "gap_wait": 60, "predicate": lambda item: True}
    processor = RunTreeSpanProcessor(tmp_path / "processor", **on_a_thread)
    exporter = RunTreeSpanExporter(tmp_path / "exporter", **on_a_thread, state=tmp_path / "state")
    for span in [*spans, spans[0]]:
        processor.on_end(span)
        exporter.export([span])
    processor.shutdown()
    exporter.shutdown()
    expected = sorted(item.to_json() for item in convert(capture))
    assert lines_of(tmp_path / "processor") == lines_of(tmp_path / "exporter") == expected


def varied_run(*processors, context=None):
    provider, finished = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    for processor in (*processors, SimpleSpanProcessor(finished)):
        provider.add_span_processor(processor)
    tracer = provider.get_tracer("test", "1.0")
    with agent(tracer, context) as root:
        asked = [{"role": "user", "parts": [{"type": "text", "content": "Réserve une chambre 🛏"}]}]
        attributes = {"gen_ai.operation.name": Operation.CHAT, "gen_ai.input.messages": json.dumps(asked)}
        attributes |= {"gen_ai.usage.input_tokens": 12, "gen_ai.response.finish_reasons": ["stop"], "ratio": Score(0.5)}
        attributes |= {"gen_ai.request.model": Markup("model"), "ratios": [Score(1.5)]}
        link = trace.Link(root.get_span_context(), {"why": "test"})
        tracer.start_span("chat", kind=trace.SpanKind.CLIENT, attributes=attributes, links=[link]).end()
        with pytest.raises(KeyError), start_tool(tracer, "book"):
            raise KeyError("no rooms")
    provider.shutdown()
    return finished.get_finished_spans()


def test_a_span_is_read_as_its_otlp_encoding_would_be():
    spans = varied_run(context=remote_parent())
    decoded = otlp_proto.decode_traces(encode_spans(spans).SerializeToString()).records
    assert otlp_json.encode_traces([read_span(span) for span in spans]) == otlp_json.encode_traces(decoded)
    assert type(read_span(spans[0]).attributes["gen_ai.operation.name"]) is str


def test_a_live_run_gives_the_bytes_of_its_otlp_file(tmp_path):
    exporter = SimpleSpanProcessor(RunTreeSpanExporter(tmp_path / "exporter", keep_attributes="*"))
    spans = varied_run(RunTreeSpanProcessor(tmp_path / "processor", keep_attributes="*"), exporter)
    (tmp_path / "traces.pb").write_bytes(encode_spans(spans).SerializeToString())
    (item,) = convert(tmp_path / "traces.pb", keep_attributes="*")
    assert lines_of(tmp_path / "processor") == lines_of(tmp_path / "exporter") == [item.to_json()]
