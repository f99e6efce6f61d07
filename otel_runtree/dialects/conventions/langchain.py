"""LangChain and LangGraph. Each instrumentation passes their run metadata on, under a prefix of its own."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.prompts import if_it_has
from otel_runtree.dialects.values import dig, member, quoted_text, text_or_none
from otel_runtree.model.prompt_versions import prompt_label

# Phoenix's API spreads the attribute `metadata` over dotted keys.
_PREFIXES = ("langsmith.metadata.", "traceloop.association.properties.", "langfuse.observation.metadata.", "metadata.")
_KEYS = [(name, prefix + name) for prefix in _PREFIXES for name in ("lc_agent_name", "langgraph_node")]
# A prompt that was pulled from LangSmith's hub has this metadata. LangSmith shows eight digits of a commit's hash.
_REPOSITORY, _COMMIT, _SHORT_HASH = "lc_hub_repo", "lc_hub_commit_hash", 8
_MODEL_NODES = frozenset({"agent", "model", "model_request"})
_STOCK_NODE = re.compile(r"tools|__start__|(pre|post)_model_hook|generate_structured_response|.*\.(before|after)_\w+")
_STOCK_RUNNABLE = re.compile(r"Runnable|Channel(Write|Read)|\w*(Prompt|PromptTemplate|Parser)$|\w+\.a?wrap_\w+_call$")


def _short_hash(value: Any) -> str | None:
    commit = quoted_text(value)
    return commit and commit[:_SHORT_HASH]


def _hub_prompt(metadata: Any) -> str | None:
    commit = _short_hash(dig(metadata, _COMMIT))
    return commit and prompt_label(text_or_none(metadata.get(_REPOSITORY)), commit)


def _metadata(attributes: dict[str, Any]) -> dict[str, Any]:
    if type(whole := decoded(attributes.get("metadata"))) is dict:
        return whole
    return {name: decoded(attributes[key]) for name, key in _KEYS if key in attributes}


def _refine(facts: SpanFacts) -> SpanFacts:
    if facts.kind not in ("chain", "agent"):
        return facts
    metadata = _metadata(facts.fields.attributes)
    # Some instrumentations pass no metadata on, and call every node of the graph an agent.
    has_stock_name = facts.name in _MODEL_NODES or _STOCK_NODE.fullmatch(facts.name)
    node = metadata.get("langgraph_node") or (facts.name if has_stock_name and facts.is_framework else None)
    if facts.name == metadata.get("lc_agent_name"):
        return replace(facts, kind="agent", name_is_chosen=True)
    if facts.name == node:
        calls_model = node in _MODEL_NODES
        is_stock = calls_model or bool(_STOCK_NODE.fullmatch(facts.name))
        return replace(facts, kind="chain", parent_is_agent=calls_model, is_wrapper=is_stock, is_step=not is_stock)
    if _STOCK_RUNNABLE.match(facts.name):
        # Some instrumentations call every runnable with "agent" in its name an agent.
        return replace(facts, kind="chain", is_wrapper=True)
    if node:
        return replace(facts, is_wrapper=True)
    # Unlike other frameworks' spans, a runnable bears the name that the application gave it.
    is_runnable = "langchain" in facts.span.origin.scope_name and facts.fields.has_content()
    return replace(facts, is_wrapper=False) if is_runnable else facts


DIALECT = Dialect(
    "langchain",
    fields={
        "call_id": [
            *(Key(f"{prefix}lc_tool_call_id", quoted_text) for prefix in _PREFIXES),
            Key("metadata", member("lc_tool_call_id", parse=text_or_none)),
        ],
        "session_id": [Key(f"{prefix}thread_id", quoted_text) for prefix in _PREFIXES],
        "prompt_name": [Key(prefix + _REPOSITORY, quoted_text) for prefix in _PREFIXES],
        "prompt_version": [Key(prefix + _COMMIT, _short_hash) for prefix in _PREFIXES],
        "prompts": [Key("metadata", if_it_has(_COMMIT, _hub_prompt))],
    },
    marks=("metadata", "langsmith.span.kind", "langfuse.observation.type", "traceloop.entity.path", "mlflow.spanType"),
    scopes=(
        *(f"{maker}.instrumentation.langchain" for maker in ("openinference", "opentelemetry")),
        *(f"openlit.instrumentation.{library}" for library in ("langchain", "langgraph")),
    ),
    refine=_refine,
    handoff_prefixes=("transfer_to", "transfer_back_to"),
    agent_arguments=("subagent_type",),
    non_content=(r"langsmith\.metadata\.(lc_agent_name|langgraph_node)",),
)
