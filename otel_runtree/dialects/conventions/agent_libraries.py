"""Agent libraries that have no convention of their own, and are recorded by others' instrumentations."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key

OPENAI_AGENTS = Dialect("openai_agents", handoff_prefixes=("transfer_to",))
# These spans are made from its logs. An agent takes one question, but a sample's solvers may play a whole chat.
INSPECT = Dialect(
    "inspect_ai",
    fields={
        "output_tools": [Key("gen_ai.operation.name", lambda _: ["submit"], scope="inspect-ai")],
        "spans_a_chat": [Key("runtree.case.id", lambda _: True, scope="inspect-ai")],
    },
    scopes=("inspect-ai",),
)
SMOLAGENTS = Dialect("smolagents", output_tools=("final_answer",))
