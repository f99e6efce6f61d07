import io
from datetime import UTC, datetime, timedelta, timezone

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link

from tests.sources.examples import START, agent_run, flat_rows, jaeger_download, lines, read

SPANS = agent_run()
TIMES = {
    "nanoseconds": lambda ns: ns,
    "nanoseconds as text": str,
    "microseconds": lambda ns: ns // 10**3,
    "milliseconds": lambda ns: ns // 10**6,
    "seconds": lambda ns: ns // 10**6 / 1000,
    "iso": lambda ns: moment(ns).isoformat().replace("+00:00", "Z"),
    "iso in lower case": lambda ns: moment(ns).isoformat().replace("+00:00", "Z").lower(),
    "iso with a zone": lambda ns: moment(ns).astimezone(timezone(timedelta(hours=5.5))).isoformat(),
    "iso without a zone": lambda ns: str(moment(ns).replace(tzinfo=None)),
}


def moment(ns):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=ns // 1000)


@pytest.mark.parametrize("form", TIMES)
def test_flat_lists_take_times_in_any_unit(form):
    assert read(lines(flat_rows(SPANS, TIMES[form]))) == (SPANS, [])


def test_flat_spans_may_be_lines_or_wrapped_with_their_trace_id():
    rows = flat_rows(SPANS)
    assert read(lines(*rows)) == (SPANS, [])
    bare = [{key: value for key, value in row.items() if key != "trace_id"} for row in rows]
    assert read(lines({"trace_id": SPANS[0].trace_id, "spans": bare})) == (SPANS, [])


def test_iso_times_keep_their_nanoseconds():
    [span], _ = read(lines({"trace_id": "a", "span_id": "b", "start_time": "2027-01-15T08:00:00.123456789Z"}))
    assert span.start_ns == START + 123_456_789


def test_names_stand_for_ids_and_still_join():
    rows = [{"trace_id": "run one", "span_id": "top"}, {"trace_id": "run one", "span_id": 7, "parent_span_id": "top"}]
    [top, child], _ = read(lines(rows))
    assert (child.trace_id, child.parent_id) == (top.trace_id, top.span_id)
    assert (len(top.trace_id), len(top.span_id), child.span_id) == (32, 16, "0" * 15 + "7")


def test_a_duration_without_a_unit_is_not_guessed():
    row = {"trace_id": "a", "span_id": "b", "start_time": "2027-01-15T08:00:00Z"}
    [named, bare], _ = read(lines(row | {"duration_ms": 1.5}, row | {"duration": 1.5}))
    assert named.end_ns == START + 1_500_000
    assert "`duration` names no unit" in bare.problems[0]


def test_a_table_may_have_a_column_for_each_attribute():
    row = {"context.trace_id": "a", "context.span_id": "b", "span_kind": "LLM", "attributes.llm.model_name": "m"}
    [span], _ = read(lines(row | {"attributes.tool.name": None, "attributes.input.value": float("nan")}))
    assert span.attributes == {"llm.model_name": "m", "openinference.span.kind": "LLM"}


def test_openinference_attributes_that_a_table_nested_get_their_keys_back():
    call = {"tool_call": {"function": {"arguments": {"city": "Oslo"}}}}
    llm = {"token_count": {"prompt": 5}, "output_messages": [{"message": {"role": "assistant", "tool_calls": [call]}}]}
    nested = {"attributes": {"openinference": {"span": {"kind": "LLM"}}, "llm": llm, "metadata": {"a": 1}}}
    table = {
        "span_kind": "LLM",
        "attributes.llm.token_count.prompt": 5,
        "attributes.llm.output_messages": [{"message.role": "assistant", "message.tool_calls": [call]}],
        "attributes.metadata": {"a": 1},
    }
    spans, _ = read(lines(*({"trace_id": "a", "span_id": "b"} | row for row in (nested, table))))
    assert [span.attributes for span in spans] == 2 * [
        {
            "openinference.span.kind": "LLM",
            "llm.token_count.prompt": 5,
            "llm.output_messages.0.message.role": "assistant",
            "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": {"city": "Oslo"},
            "metadata": {"a": 1},
        }
    ]


def test_a_span_without_a_start_has_not_lasted_since_1970():
    [span], _ = read(lines({"trace_id": "a", "span_id": "b", "start_time": None, "end_time": START}))
    assert (span.start_ns, span.end_ns, span.problems) == (START, START, ["it has no start time"])


def test_nested_spans_find_their_parents():
    [top, child], _ = read(lines({"trace_id": "a", "span_id": "b", "child_spans": [{"span_id": "c"}]}))
    assert (child.trace_id, child.parent_id) == (top.trace_id, top.span_id)


def test_jaegers_download_gives_the_spans_that_were_sent():
    download = jaeger_download(SPANS)
    assert read(lines(download)) == read(lines(download["data"][0])) == (SPANS, [])


def test_the_console_exporter_is_read_among_a_programs_other_output():
    output, kept, provider = io.StringIO(), InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=output)))
    provider.add_span_processor(SimpleSpanProcessor(kept))
    tracer = provider.get_tracer("test")
    output.write("Starting, with these settings:\n[INFO] none\n")
    with tracer.start_as_current_span("top", attributes={"words": ["a", "é"], "n": 1}) as top:
        with pytest.raises(KeyError), tracer.start_as_current_span("inner", links=[Link(top.get_span_context())]):
            raise KeyError("gone")
        output.write("The answer is:\n")
        with tracer.start_as_current_span("second"):
            pass
        output.write("{'answer': 42}\n")
    output.write("Done.\n")

    def essence(span):
        events = [(event.name, event.attributes) for event in span.events]
        ids = span.trace_id, span.span_id, span.parent_id, [link.span_id for link in span.links]
        return (
            ids,
            span.name,
            span.kind,
            span.attributes,
            span.status,
            span.status_message,
            events,
            span.origin.resource,
        )

    printed, problems = read(output.getvalue().encode())
    sent, _ = read(encode_spans(kept.get_finished_spans()).SerializeToString())
    assert problems == []
    assert [essence(span) for span in printed] == [essence(span) for span in sent]
    assert all(abs(span.end_ns - other.end_ns) < 2000 for span, other in zip(printed, sent, strict=True))


@pytest.mark.parametrize(
    ("cells", "milliseconds"),
    [
        ({"duration": "PT1M48.755S"}, 108_755),
        ({"duration": "P1DT0S"}, 86_400_000),
        ({"duration_ms": "1.5s"}, 1500),
        ({"SpanName": "ask", "Duration": 1_500_000_000}, 1500),
        ({"SpanName": "ask", "Duration": 1_500_000_000, "startTime": START / 1e9, "duration": 1500.0}, 1500),
    ],
)
def test_a_duration_whose_unit_is_known(cells, milliseconds):
    [one], _ = read(lines({"TraceId": "a", "SpanId": "b", "Timestamp": "2027-01-15T08:00:00Z"} | cells))
    assert (one.start_ns, one.end_ns, one.problems) == (START, START + milliseconds * 10**6, ())


@pytest.mark.parametrize("duration", ["P1M", "PT", "1.2.3 s"])
def test_a_duration_of_no_fixed_length_is_named(duration):
    [one], _ = read(lines({"trace_id": "a", "span_id": "b", "start_time": START, "duration": duration}))
    assert duration in one.problems[0]
