import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Link

from otel_runtree.sources.sdk import read_span


def test_a_span_that_kept_no_event_and_no_link_says_how_many_it_dropped():
    tracer = TracerProvider(span_limits=SpanLimits(max_events=0, max_links=0)).get_tracer("app")
    span = tracer.start_span("chat", links=[Link(tracer.start_span("other").get_span_context())])
    span.add_event("first")
    span.add_event("second")
    read = read_span(span)
    assert (read.dropped_events, read.dropped_links) == (2, 1)


def test_an_id_that_does_not_fit_otlp_is_refused():
    class TooLong(RandomIdGenerator):
        def generate_span_id(self):
            return 2**64 + 5

    with pytest.raises(OverflowError):
        read_span(TracerProvider(id_generator=TooLong()).get_tracer("app").start_span("chat"))
