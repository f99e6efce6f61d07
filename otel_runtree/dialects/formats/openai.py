"""OpenAI's Chat Completions and Responses formats."""

from __future__ import annotations

from otel_runtree.dialects.formats.parts import Json, MessageFormat, Part, Result, call, media, plain_text
from otel_runtree.dialects.message import Call
from otel_runtree.dialects.values import count, dig, text_or_none
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.jsontext import first


def listed_call(entry: Json) -> Call:
    """An entry of a message's `tool_calls`, which other libraries copy with small changes."""
    entry = inner if type(inner := entry.get("tool_call")) is dict else entry
    function = inner if type(inner := entry.get("function") or entry.get("custom")) is dict else entry
    return call(
        function.get("name") or first(function, "toolName", "tool_name", "tool.name"),
        function.get("arguments")
        or first(function, "args", "input", "tool_kwargs", "tool_arguments", "tool.args", "arguments"),
        entry.get("call_id") or entry.get("toolCallId") or first(entry, "tool_call_id", "tool_id", "id"),
    )


def _output(item: Json) -> Part:
    return Result(item.get("output"), item.get("call_id"))


def _hosted_call(item: Json) -> Part:
    name, arguments = item["type"].removesuffix("_call"), first(item, "action", "queries", "code")
    asked = call(name, arguments, first(item, "call_id", "id"))
    # A computer's action is only asked for. The application carries it out.
    asked.is_completed = item.get("status") == "completed" and name != "computer"
    return asked


def _usage(usage: Json) -> Usage | None:
    if "prompt_tokens" in usage or "completion_tokens" in usage:
        tokens_in, input_details = usage.get("prompt_tokens"), usage.get("prompt_tokens_details")
        tokens_out, output_details = usage.get("completion_tokens"), usage.get("completion_tokens_details")
    elif "input_tokens_details" in usage:
        tokens_in, input_details = usage.get("input_tokens"), usage.get("input_tokens_details")
        tokens_out, output_details = usage.get("output_tokens"), usage.get("output_tokens_details")
    elif (realtime_cached := dig(usage, "input_token_details", "cached_tokens")) is not None:
        return Usage(count(usage.get("input_tokens")), count(usage.get("output_tokens")), count(realtime_cached))
    else:
        return None
    cached, written = dig(input_details, "cached_tokens"), dig(input_details, "cache_write_tokens")
    return Usage(
        count(tokens_in),
        count(tokens_out),
        count(first(usage, "cache_read_input_tokens", "prompt_cache_hit_tokens") if cached is None else cached),
        count(usage.get("cache_creation_input_tokens") if written is None else written),
        reasoning_tokens=count(dig(output_details, "reasoning_tokens")),
    )


FORMAT = MessageFormat(
    typed_parts={
        "input_text": plain_text,
        "output_text": plain_text,
        "summary_text": plain_text,
        "reasoning_text": plain_text,
        "refusal": lambda part: text_or_none(first(part, "refusal", "content")),
        "function": listed_call,
        "function_call": listed_call,
        "custom_tool_call": listed_call,
        "function_call_output": _output,
        "custom_tool_call_output": _output,
        "computer_call_output": _output,
        "computer_call": _hosted_call,
        "web_search_call": _hosted_call,
        "file_search_call": _hosted_call,
        "code_interpreter_call": _hosted_call,
        "item_reference": lambda item: None,
        "image_url": media("image"),
        "input_image": media("image"),
        "input_audio": media("audio"),
        "input_file": media("file"),
    },
    roles={"developer": "system", "function": "tool"},
    usage=_usage,
)
