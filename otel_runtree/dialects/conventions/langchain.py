"""LangChain and LangGraph. Each instrumentation passes their run metadata on, under a prefix of its own."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import member, quoted_text, text_or_none

if TYPE_CHECKING:
    from otel_runtree.dialects.run import Run

_PREFIXES = ("langsmith.metadata.", "traceloop.association.properties.", "langfuse.observation.metadata.")
_NAMES = ("lc_agent_name", "langgraph_node")
_MODEL_NODES = frozenset({"agent", "model", "model_request"})
_STOCK_NODE = re.compile(r"tools|__start__|(pre|post)_model_hook|generate_structured_response|.*\.(before|after)_\w+")
_STOCK_RUNNABLE = re.compile(r"Runnable|Channel(Write|Read)|\w*(Prompt|PromptTemplate|Parser)$|\w+\.a?wrap_\w+_call$")


def _metadata(attributes: dict[str, Any]) -> dict[str, Any]:
    if type(whole := decoded(attributes.get("metadata"))) is dict:
        return whole
    keys = ((name, prefix + name) for prefix in _PREFIXES for name in _NAMES)
    return {name: decoded(attributes[key]) for name, key in keys if key in attributes}


def _refine(run: Run) -> None:
    if run.kind not in ("chain", "agent"):
        return
    reading = run.readings[0]
    metadata = _metadata(reading.attributes)
    node = metadata.get("langgraph_node")
    if run.name == metadata.get("lc_agent_name"):
        run.kind, run.named = "agent", True
    elif run.name == node:
        run.kind, run.in_agent_loop = "chain", node in _MODEL_NODES
        run.wrapper = run.in_agent_loop or bool(_STOCK_NODE.fullmatch(run.name))
        run.step = not run.wrapper
    elif node or _STOCK_RUNNABLE.match(run.name):
        run.wrapper = True
    elif "langchain" in reading.span.origin.scope_name and reading.has_content():
        # Unlike other frameworks' spans, a runnable bears the name that the application gave it.
        run.wrapper = False


DIALECT = Dialect(
    fields={
        "call_id": [
            *(Key(f"{prefix}lc_tool_call_id", quoted_text) for prefix in _PREFIXES),
            Key("metadata", member("lc_tool_call_id", parse=text_or_none)),
        ],
        "session_id": [Key(f"{prefix}thread_id", quoted_text) for prefix in _PREFIXES],
    },
    marks=("metadata", "langsmith.span.kind", "langfuse.observation.type", "traceloop.entity.path", "mlflow.spanType"),
    scopes=("openinference.instrumentation.langchain", "opentelemetry.instrumentation.langchain"),
    refine=_refine,
)
