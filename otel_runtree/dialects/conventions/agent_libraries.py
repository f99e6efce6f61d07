"""Agent libraries that have no convention of their own, and are recorded by others' instrumentations."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.model.cases import CASE_ID_ATTRIBUTE

OPENAI_AGENTS = Dialect("openai_agents", handoff_prefixes=("transfer_to",))
# `sources.inspect_ai` makes these spans from Inspect AI's logs. Its agents give their answer by calling `submit`.
# Only a sample's root span has the case id, and that span may cover a whole chat, where an agent's covers one question.
INSPECT = Dialect(
    "inspect_ai",
    fields={
        "output_tools": [Key("gen_ai.operation.name", lambda _: ["submit"], scope="inspect-ai")],
        "spans_a_chat": [Key(CASE_ID_ATTRIBUTE, lambda _: True, scope="inspect-ai")],
    },
    scopes=("inspect-ai",),
)
SMOLAGENTS = Dialect("smolagents", output_tools=("final_answer",))
