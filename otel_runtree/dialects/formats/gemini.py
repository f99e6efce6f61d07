"""Gemini's contents, in the Python SDK's snake_case and the REST API's camelCase."""

from __future__ import annotations

from otel_runtree.dialects.formats.parts import Json, MessageFormat, Part, Result, call, media
from otel_runtree.dialects.values import count
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.jsontext import first


def _function_call(function: Json) -> Part:
    return call(function.get("name"), first(function, "args", "arguments"), function.get("id"))


def _function_response(function: Json) -> Part:
    return Result(first(function, "response", "result"), function.get("id"), function.get("name"), is_wrapped=True)


def _executable_code(code: Json) -> Part:
    return call("code_execution", {"code": code.get("code")}, code.get("id"))


def _code_result(result: Json) -> Part:
    failed = result.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
    return Result(result.get("output"), result.get("id"), "code_execution", failed)


def _usage(usage: Json) -> Usage | None:
    prompt = count(first(usage, "prompt_token_count", "promptTokenCount"))
    if prompt is None:
        return None
    answer = count(
        first(usage, "candidates_token_count", "candidatesTokenCount", "response_token_count", "responseTokenCount")
    )
    thoughts = count(first(usage, "thoughts_token_count", "thoughtsTokenCount"))
    cached = count(first(usage, "cached_content_token_count", "cachedContentTokenCount"))
    prompt += count(first(usage, "tool_use_prompt_token_count", "toolUsePromptTokenCount")) or 0
    # Gemini counts thoughts beside the answer, not within it.
    return Usage(prompt, (answer or 0) + thoughts if thoughts else answer, cached, reasoning_tokens=thoughts)


FORMAT = MessageFormat(
    keyed_parts={
        "function_call": _function_call,
        "functionCall": _function_call,
        "function_response": _function_response,
        "functionResponse": _function_response,
        **dict.fromkeys(("executable_code", "executableCode"), _executable_code),
        **dict.fromkeys(("code_execution_result", "codeExecutionResult"), _code_result),
        "inline_data": media("file"),
        "inlineData": media("file"),
        "file_data": media("file"),
        "fileData": media("file"),
    },
    roles={"model": "assistant"},
    usage=_usage,
    thinking_only_in_total=("gemini",),
)
