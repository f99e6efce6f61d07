"""The attributes that are known to describe a call, rather than to hold what was said in it."""

from __future__ import annotations

import re
from functools import lru_cache

_KINDS = (
    r"gen_ai\.operation\.name|(openinference|traceloop|langsmith)\.span\.kind|langfuse\.observation\.(type|level)"
    r"|mlflow\.spanType|ai\.operationId|llm\.request\.type|(logfire\.span_|mastra\.span\.|span\.)type|event\.name"
)
_NAMES = (
    r"(gen_ai\.)?(agent|tool|workflow)\.(name|id|type)|gen_ai\.tool\.call\.id|(agent|tool|model)_name"
    r"|ai\.toolCall\.(name|id)|ai\.telemetry\.functionId|traceloop\.(entity|workflow)\.name|graph\.node\.(id|parent_id)"
    r"|langsmith\.(trace\.name|metadata\.(lc_agent_name|langgraph_node))|(gen_ai\.)?conversation\.id|session\.id|user\.id"
)
_MODELS = (
    r"(gen_ai|ai)\.(request|response)\.(model|id|finish_reasons|finishReason|stream|temperature|top_[kp]|max_tokens)"
    r"|gen_ai\.(system|provider\.name)|llm\.(model_name|provider|system|finish_reason)|ai\.model\.(id|provider)"
    r"|langfuse\.observation\.model\.name|mlflow\.llm\.(model|provider)|langsmith\.metadata\.ls_(model_name|provider)|model"
)
_USAGE = (
    r"(gen_ai|ai|llm|runtree)\.(aggregated_)?usage\..+|llm\.(token_count|cost)\..+|\w+_tokens|cost_usd|duration_ms"
    r"|langfuse\.observation\.(usage|cost)_details|mlflow\.(chat\.tokenUsage|llm\.cost)"
    r"|langsmith\.metadata\.usage_metadata"
)
_PLUMBING = (
    r"(error|exception)\.type|http\.(request\.method|method|route|response\.status_code|status_code)"
    r"|server\.(address|port)|rpc\.(system|service|method)|service\.(name|namespace|version|instance\.id)"
    r"|deployment\.environment(\.name)?|telemetry\.(sdk|distro)\.\w+|runtree\.step"
)
_KNOWN = re.compile(rf"(runtree\.original\.)?({_KINDS}|{_NAMES}|{_MODELS}|{_USAGE}|{_PLUMBING})")


@lru_cache(maxsize=4096)
def is_non_content(key: str) -> bool:
    return _KNOWN.fullmatch(key) is not None
