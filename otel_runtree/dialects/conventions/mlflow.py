"""MLflow Tracing. It writes every value as JSON, so even text has quotes."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import amount, member, one_of, quoted_text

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


DIALECT = Dialect(
    "mlflow",
    fields={
        "kind": [Key(_KIND, one_of(_KINDS))],
        "model": [Key("mlflow.llm.model", quoted_text)],
        "provider": [Key("mlflow.llm.provider", quoted_text)],
        "session_id": [Key("session.id", quoted_text, beside=_KIND)],
        "user_id": [Key("user.id", quoted_text, beside=_KIND)],
        "input": [Key("mlflow.spanInputs", _unless_null)],
        "output": [Key("mlflow.spanOutputs", _unless_null)],
        "tools": ["mlflow.chat.tools"],
        "usage": ["mlflow.chat.tokenUsage"],
        "cost": [Key("mlflow.llm.cost", member("total_cost", parse=amount))],
        "parameters": [Key("invocation_params", beside=_KIND)],
    },
)
