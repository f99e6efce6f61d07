"""An orchestrator with two sub-agents, traced by one call to `attach()`.

    python agent.py TARGET

It plans one trip at once. Then each empty line on stdin plans another, and `late` adds a span to the last one.
"""

import itertools
import sys
from contextlib import suppress

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor

import otel_runtree
from otel_runtree.review.demo_agent import TRIPS, run_trip  # The script of `otel-runtree demo`; not a public API.

CONFIRMATION = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "send_confirmation",
    "gen_ai.tool.call.arguments": '{"channel": "e-mail"}',
    "gen_ai.tool.call.result": "Sent.",
}


class LastRoot(SpanProcessor):
    """Stands in for a background job that is handed its run's context."""

    context = None

    def on_start(self, span, parent_context=None):
        if span.parent is None:
            self.context = trace.set_span_in_context(span)


def main(target):
    otel_runtree.attach(target)

    tracer, last_root = trace.get_tracer("trip-planner"), LastRoot()
    trace.get_tracer_provider().add_span_processor(last_root)
    trips = itertools.cycle(TRIPS)
    for line in itertools.chain([""], sys.stdin):
        if line.strip() == "late":
            tracer.start_span("execute_tool send_confirmation", last_root.context, attributes=CONFIRMATION).end()
            print("agent: sent a late confirmation", flush=True)
        else:
            print("agent:", run_trip(tracer, next(trips)), flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(sys.argv[1])
