"""A dialect for an in-house tracer, whose attributes no built-in dialect knows."""

from otel_runtree import Dialect

ACME = Dialect(
    "acme",
    fields={
        "kind": "acme.step", "name": "acme.name", "model": "acme.engine",
        "input": "acme.request", "output": "acme.response",
        "input_tokens": "acme.tokens.in", "output_tokens": "acme.tokens.out",
    },
    parse={"acme.step": {"loop": "agent", "think": "llm", "act": "tool"}.get},
)  # fmt: skip
