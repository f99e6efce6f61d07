"""The fields that a span can state, each with the parser that it has by default."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

from otel_runtree.dialects import values
from otel_runtree.dialects.parameters import parameters_in
from otel_runtree.dialects.usage import usage_in

Parser: TypeAlias = Callable[[Any], Any]

TextField: TypeAlias = Literal[
    "kind",  # one of facts.Kind, or "wrapper", or "noise" for a span that is no work at all
    "name",
    "agent_name",  # on an agent, its name; elsewhere, the name of the agent that the span works for
    "agent_id",  # names an agent that has no name, unless it looks generated
    "tool_name",
    "call_id",
    "model",
    "provider",
    "response_id",
    "speed",  # or the service tier: whatever selects another price for the same model
    "inference_geo",  # where Anthropic ran the model, which may cost more
    "error",  # its presence alone marks a failure
    "task",
    "session_id",
    "user_id",
    "environment",
    "version",
    "case_id",
    "case_attempt",
]
PromptField: TypeAlias = Literal[
    "prompt_name",  # counts only on a span that has the version too
    "prompt_version",
    "prompts",  # names and versions that one attribute holds, spelt as in the item
]
CountField: TypeAlias = Literal[
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "reasoning_tokens",
]
ModalityField: TypeAlias = Literal[
    "input_text_tokens",
    "input_audio_tokens",
    "input_image_tokens",
    "input_video_tokens",
    "cache_read_text_tokens",
    "cache_read_audio_tokens",
    "cache_read_image_tokens",
    "cache_read_video_tokens",
    "output_text_tokens",
    "output_audio_tokens",
    "output_image_tokens",
    "output_video_tokens",
]
ExtraCountField: TypeAlias = Literal["total_tokens", "web_searches", ModalityField]
PayloadField: TypeAlias = Literal[
    "instructions",
    "messages",  # a model's input
    "reply",  # a model's output
    "arguments",
    "result",
    "documents",
    "input",  # any span's input, used when the field for its kind is absent
    "output",
    "tools",
    "tool_description",  # on a tool's own span, as is its schema
    "tool_schema",
    "history",  # an agent's whole conversation, read only when its model calls have none
]
FlagField: TypeAlias = Literal[
    "messages_are_new",  # the input holds only what was added since the last call
    "input_excludes_cache",
    "usage_accumulates",
    "wraps_results",  # a result that is an object with one key, such as `result`, is an envelope
    "step",  # one of the application's own steps
    "transport",
    "untimed",
    "from_cache",  # the application's own cache gave the reply, and no provider was called
    "spans_a_chat",  # a framework's span that lasts for all of the user's messages, and not for one
    "aside",  # the span, with all beneath it, is a guard, a summariser or other work beside the dialogue
]
CostField: TypeAlias = Literal["cost", "input_cost", "output_cost"]
OtherField: TypeAlias = Literal["usage", "provider_usage", "tags", "output_tools"]
DetailField: TypeAlias = Literal["parameters", "finish_reason", "first_token_ms", "first_token_at"]
Field: TypeAlias = (
    TextField
    | PromptField
    | CountField
    | ExtraCountField
    | CostField
    | PayloadField
    | FlagField
    | OtherField
    | DetailField
)

DEFAULT_PARSERS: dict[str, Parser] = {
    **dict.fromkeys(get_args(TextField), values.text),
    **dict.fromkeys(get_args(PromptField), values.visible_text),
    **dict.fromkeys((*get_args(CountField), *get_args(ExtraCountField)), values.count),
    **dict.fromkeys(get_args(PayloadField), values.present),
    **dict.fromkeys(get_args(FlagField), values.flag),
    **dict.fromkeys(get_args(CostField), values.amount),
    "model": values.model_name,
    "parameters": parameters_in,
    "finish_reason": values.reason,
    "first_token_ms": values.amount,
    "first_token_at": values.moment,
    "usage": usage_in,
    "provider_usage": usage_in,
    "tags": values.texts,
    "output_tools": values.texts,
}
