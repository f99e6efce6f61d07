"""Keys that belong to no one framework: OpenTelemetry's general ones, and those that people write by hand."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.model.cases import CASE_ID_ATTRIBUTE

_TRANSPORT = ("http.request.method", "http.method", "rpc.system", "db.system", "db.system.name", "messaging.system")

RESOURCE_KEYS = {
    "service": ("service.name",),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "version": ("service.version",),
    "prompt_name": ("gen_ai.prompt.name",),
    "prompt_version": ("gen_ai.prompt.version",),
    "session_id": ("session.id",),
    "case_id": (CASE_ID_ATTRIBUTE,),
}

DIALECT = Dialect(
    "plain",
    fields={
        "model": ["llm.model", "llm.request.model"],
        "error": ["error.type"],
        "session_id": ["session.id", "conversation.id"],
        "user_id": ["user.id", "enduser.id"],
        # VoltAgent writes the name, and OpenInference defines the id.
        "prompt_name": ["prompt.name", "prompt.id"],
        "prompt_version": ["prompt.version"],
        "messages": ["llm.prompt"],
        "reply": ["llm.completion", "llm.response"],
        "arguments": ["tool.input", "tool.arguments", "tool.args"],
        "result": ["tool.output", "tool.result"],
        "input": ["input"],
        "output": ["output"],
        "transport": [Key(name, lambda _: True) for name in _TRANSPORT],
    },
    scopes=("a2a-python-sdk", "mcp-python-sdk"),
    non_content=(
        r"(agent|tool|workflow)\.(name|id|type)|tool_name|event\.name|exception\.type",
        r"http\.(route|response\.status_code|status_code)|server\.(address|port)|rpc\.(service|method)",
        r"service\.(name|namespace|version|instance\.id)|deployment\.environment(\.name)?|telemetry\.(sdk|distro)\.\w+",
    ),
)
