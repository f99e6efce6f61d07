"""OpenInference, the convention of Arize and Phoenix."""

from __future__ import annotations

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.prompts import if_it_has, stored_prompt_in
from otel_runtree.dialects.values import member, one_of, text_or_none

_KIND = "openinference.span.kind"
_KINDS = {
    "llm": "llm",
    "embedding": "embedding",
    "reranker": "embedding",
    "retriever": "retriever",
    "tool": "tool",
    "agent": "agent",
    "prompt": "wrapper",
    **dict.fromkeys(("chain", "guardrail", "evaluator", "decision"), "chain"),
}


def _refine(facts: SpanFacts) -> SpanFacts:
    # The OpenAI Agents instrumentor also calls the span around a whole run an agent, but names only the real ones.
    # The exports of Phoenix and MLflow have no scope, so there only the span's stock name tells.
    is_from_it = facts.span.origin.scope_name.endswith("openai_agents") or facts.span.name == "Agent workflow"
    is_whole_run = facts.kind == "agent" and not facts.agent_name and is_from_it
    return replace(facts, kind="chain") if is_whole_run else facts


DIALECT = Dialect(
    "openinference",
    fields={
        "kind": [Key(_KIND, one_of(_KINDS))],
        "aside": [Key(_KIND, one_of({"guardrail": True, "evaluator": True}))],
        "agent_name": ["agent.name", "graph.node.name", "graph.node.id"],
        "tool_name": ["tool.name"],
        "call_id": ["tool.id", "tool_call.id"],
        "model": [
            "llm.response.model_name",
            "llm.model_name",
            "embedding.model_name",
            "reranker.model_name",
            Key("llm.invocation_parameters", member("model", parse=text_or_none)),
        ],
        "provider": ["llm.provider", "llm.system"],
        "messages": ["llm.input_messages.", "llm.prompts"],
        "reply": ["llm.output_messages."],
        "documents": ["retrieval.documents."],
        "input": ["input.value"],
        "output": ["output.value"],
        "tools": ["llm.tools.", Key("llm.invocation_parameters", member("tools"))],
        "tool_description": ["tool.description"],
        "tool_schema": ["tool.parameters"],
        "tags": ["tag.tags"],
        "prompt_version": ["llm.prompt_template.version"],
        "prompts": [Key("llm.invocation_parameters", if_it_has("version", stored_prompt_in))],
        "input_tokens": ["llm.token_count.prompt"],
        "output_tokens": ["llm.token_count.completion"],
        "cache_read_tokens": ["llm.token_count.prompt_details.cache_read"],
        "cache_write_tokens": ["llm.token_count.prompt_details.cache_write"],
        # For Agno, it passes Anthropic's own input count on, which leaves the cache out.
        "input_excludes_cache": [
            Key("llm.provider", one_of({"anthropic": True}), scope="openinference.instrumentation.agno")
        ],
        "reasoning_tokens": ["llm.token_count.completion_details.reasoning"],
        "total_tokens": ["llm.token_count.total"],
        "input_audio_tokens": ["llm.token_count.prompt_details.audio"],
        "output_audio_tokens": ["llm.token_count.completion_details.audio"],
        "cost": ["llm.cost.total"],
        "input_cost": ["llm.cost.prompt"],
        "output_cost": ["llm.cost.completion"],
        "parameters": ["llm.invocation_parameters"],
        "finish_reason": ["llm.finish_reason"],
    },
    marks=(_KIND,),
    scopes=("openinference.instrumentation.", "@arizeai/openinference-instrumentation"),
    refine=_refine,
    usage_prefixes=("llm.token_count.", "llm.cost."),
    content_switches={"openinference": "unset OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_OUTPUTS"},
    non_content=(r"graph\.node\.parent_id",),
)
