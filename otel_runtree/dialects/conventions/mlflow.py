"""MLflow Tracing. It writes every value as JSON, so even text has quotes."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.prompts import prompt_in
from otel_runtree.dialects.usage import usage_in
from otel_runtree.dialects.values import amount, member, one_of, quoted_text, text_or_none
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.prompt_versions import joined_prompts

_KIND = "mlflow.spanType"
_KINDS = {
    "llm": "llm",
    "chat_model": "llm",
    "reranker": "embedding",
    "parser": "wrapper",
    **{kind: kind for kind in ("agent", "tool", "retriever", "embedding")},
    **dict.fromkeys(("chain", "memory", "workflow", "task", "guardrail", "evaluator"), "chain"),
}


def _unless_null(value: object) -> object:
    return None if value == "null" else value


def _usage(value: Any) -> Usage | None:
    """These counts have Anthropic's names, but their input includes the cache also where they state no total."""
    counts = decoded(value)
    return usage_in({"total_tokens": None} | counts) if type(counts) is dict else None


def _linked_prompts(value: Any) -> str | None:
    """The list is JSON text as a trace's tag, and is encoded once more as a span's attribute."""
    prompts = decoded(decoded(value))
    return joined_prompts(map(prompt_in, prompts)) if type(prompts) is list else None


DIALECT = Dialect(
    "mlflow",
    fields={
        "kind": [Key(_KIND, one_of(_KINDS))],
        "aside": [Key(_KIND, one_of({"guardrail": True, "evaluator": True}))],
        "name": [Key("name", member(parse=text_or_none), beside=_KIND)],
        "model": [Key("mlflow.llm.model", quoted_text)],
        "provider": [Key("mlflow.llm.provider", quoted_text)],
        "session_id": [Key("session.id", quoted_text, beside=_KIND)],
        "user_id": [Key("user.id", quoted_text, beside=_KIND)],
        "prompts": [Key("mlflow.linkedPrompts", _linked_prompts)],
        "input": [Key("mlflow.spanInputs", _unless_null)],
        "output": [Key("mlflow.spanOutputs", _unless_null)],
        "tools": ["mlflow.chat.tools"],
        "usage": [Key("mlflow.chat.tokenUsage", _usage)],
        "cost": [Key("mlflow.llm.cost", member("total_cost", parse=amount))],
        "parameters": [Key("invocation_params", beside=_KIND)],
    },
)
