"""Agent libraries that have no convention of their own, and are recorded by others' instrumentations."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect

OPENAI_AGENTS = Dialect("openai_agents", handoff_prefixes=("transfer_to",))
SMOLAGENTS = Dialect("smolagents", output_tools=("final_answer",))
