"""Reads an in-house tracer's spans through the dialect beside this file."""

from acme_dialect import ACME
from opentelemetry import trace

import otel_runtree

tracer = trace.get_tracer("acme")


def step(kind, **attributes):
    stated = {f"acme.{name.replace('_', '.')}": value for name, value in attributes.items()}
    return tracer.start_as_current_span("step", attributes={"acme.step": kind, **stated})


def test_the_in_house_spans_become_a_conversation():
    with otel_runtree.capture(dialects=[ACME]) as runs, step("loop", name="shop", request="Is the kettle in stock?"):
        with step("act", name="stock", request='{"product": "kettle"}', response="4"):
            pass
        with step("think", engine="gpt-4.1-mini", response="Yes, four are left.", tokens_in=100, tokens_out=10):
            pass

    [run] = runs
    assert [(turn.step_type, turn.text) for turn in run.conversation] == [
        ("user", "Is the kettle in stock?"),
        ("action", 'stock(product="kettle")'),
        ("observation", "4"),
        ("answer", "Yes, four are left."),
    ]
    assert (run.agent_name, run.usage.input_tokens) == ("shop", 100)
