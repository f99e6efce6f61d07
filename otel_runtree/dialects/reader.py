"""One span's fields, read on demand. A field falls back from dialect to dialect, since real spans mix them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import astuple

from otel_runtree.dialects import envelopes
from otel_runtree.dialects.content import as_recorded, result_message, text_of
from otel_runtree.dialects.conversation import HistoryCache, messages_in
from otel_runtree.dialects.fields import CountField, Field, ModalityField, Parser
from otel_runtree.dialects.formats.parts import Result
from otel_runtree.dialects.indexed import IndexedEntry
from otel_runtree.dialects.message import Message, Role
from otel_runtree.dialects.parameters import parameters_in
from otel_runtree.dialects.payload import decoded, salvaged
from otel_runtree.dialects.prompts import stored_prompt_in
from otel_runtree.dialects.reprs import object_in
from otel_runtree.dialects.usage import StatedUsage, combined, reconcile, usage_of_response
from otel_runtree.dialects.values import as_json, dig, text_or_none
from otel_runtree.model.jsontext import first
from otel_runtree.model.prompt_versions import prompt_label
from otel_runtree.model.span import Attributes, Span

T = TypeVar("T")
# A source is an attribute's name, a function that gets its value, and a function that parses that value.
Source: TypeAlias = tuple[str, Callable[[Attributes], Any], Parser]

# What a parser raises on a value of the wrong shape.
_UNREADABLE = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)
# Each field of a span that holds one figure, with the name that `StatedUsage` has for it.
_USAGE_FIELDS: tuple[tuple[Field, str], ...] = (
    *((field, field) for field in get_args(CountField)),
    ("cost", "cost_usd"),
    ("total_tokens", "total_tokens"),
)
_MODALITY_FIELDS: frozenset[Any] = frozenset(get_args(ModalityField))
_EMPTY_VALUES = ("", '""', "null")
_MODEL_KEYS = ("model", "model_name", "model_version", "modelVersion")


class FieldReader(Struct, eq=False, gc=False):
    span: Span
    attributes: Attributes
    """The span's attributes, and those that its events amount to."""
    sources: dict[str, list[Source]]
    """For each field that the span has, the attributes that hold it, best first."""
    unknown_keys: Sequence[str] = ()
    """The attributes that no dialect reads on every span."""
    warnings: dict[tuple[str, str], None] = {}
    """Codes and messages, as an ordered set."""
    has_discovered: bool = False
    """True if some of the sources are attributes that no dialect knows."""
    requested_model: Any = None
    requested_parameters: dict[str, Any] | None = None
    requested_prompt: str | None = None
    requested_tools: Any = None
    """From the model's whole request. The rest is not kept, since it holds the replayed history."""
    response: Any = None
    """The model's whole response, once something has needed it."""

    def get(self, field: Field) -> Any:
        """The field from the first attribute that gives a value, or None."""
        for key, take, parse in self.sources.get(field, ()):
            try:
                value = parse(take(self.attributes))
            except _UNREADABLE as error:
                self._unreadable(key, error)
            else:
                if value is not None:
                    return value
        return None

    def warn(self, code: str, message: str) -> None:
        self.warnings[code, message] = None

    def _unreadable(self, key: str, error: Exception) -> None:
        # The exception's own text may quote the value, and so may hold what redaction would have masked.
        self.warn("unreadable_attribute", f"Could not read the attribute {key.rstrip('.')} ({type(error).__name__}).")

    def _best(
        self,
        fields: tuple[Field, ...],
        convert: Callable[[FieldReader, Any], T],
        weigh: Callable[[T], Any] | None = None,
    ) -> T | None:
        """What `convert` makes of the first attribute with one of the fields; with `weigh`, of the richest."""
        best = None
        sources = self.sources
        for field in fields:
            for key, take, parse in sources.get(field, ()):
                try:
                    value = parse(take(self.attributes))
                    converted = None if value is None else convert(self, value)
                except _UNREADABLE as error:
                    self._unreadable(key, error)
                    continue
                if converted and weigh is None:
                    return converted
                if converted and weigh and (best is None or weigh(converted) > weigh(best)):
                    best = converted
        return best

    def _structure(self, value: Any, decode: Parser = decoded) -> Any:
        """The value decoded. JSON that was cut short gives what it still holds, and a warning."""
        structure = decode(value)
        if structure is value and type(value) is str and (saved := salvaged(value)) is not None:
            self.warn("cut_content", "A JSON attribute was cut short by a length limit; what it still held is shown.")
            return saved
        return structure

    def _messages(
        self, fields: tuple[Field, ...], convert: Callable[[FieldReader, Any], list[Message]]
    ) -> list[Message]:
        """The messages in the first attribute that has any, or in the richest if the first may be a poorer copy."""
        messages = self._best(fields, convert)
        if not messages:
            return []
        last = messages[-1]
        if (last.text or last.calls) and not (last.unparsed or self.span.dropped_attributes or self.warnings):
            # A backend's export may add its own, poorer copy of the messages.
            has_copies = len(self.sources.get(fields[0], ())) > 1
            return (has_copies and self._best(fields[:1], convert, _richness)) or messages
        # Where attributes were dropped or cut, another attribute may hold more of the same.
        return self._best(fields, convert, _richness) or messages

    def inputs(self, histories: HistoryCache) -> list[Message]:
        return self._messages(("messages", "input"), lambda reader, value: reader._as_inputs(value, histories))

    def _as_inputs(self, value: Any, histories: HistoryCache) -> list[Message]:
        """The messages in an input. If that is a whole request, its settings are noted too."""
        request = self._structure(value, histories.decoded)
        if self.span.dropped_attributes and type(request) is list:
            request = _without_cut_messages(request)
        if type(request) is dict:
            self.requested_model = request.get("model")
            self.requested_parameters = parameters_in(request)
            self.requested_prompt = stored_prompt_in(request)
            self.requested_tools = first(request, "tools", "toolConfig") or dig(request, "config", "tools")
        return messages_in(request, "user", histories) or _unparsed("user", value, request)

    def outputs(self) -> list[Message]:
        outputs = self._messages(("reply", "output"), FieldReader._as_outputs)
        if "output" not in self.sources or "reply" not in self.sources or any(message.calls for message in outputs):
            return outputs
        # The messages often leave out the tools that the provider ran, which its whole response still has.
        whole = self._best(("output",), lambda reader, _: messages_in(reader._whole_response(), "assistant")) or []
        is_one_reply = bool(whole) and whole[0].role == "assistant" and bool(self._about_response())
        return whole if is_one_reply and any(message.calls for message in whole) else outputs

    def _as_outputs(self, value: Any) -> list[Message]:
        structure = str(value) if type(value) in (int, float) else self._structure(value)
        if type(structure) is dict and self.response is None and value is self.get("output"):
            self.response = structure
        # A list of texts, as JSON, is a model's own answer and not a list of answers.
        is_own_list = type(value) is str and type(structure) is list and structure and type(structure[0]) is str
        return (not is_own_list and messages_in(structure, "assistant")) or _unparsed("assistant", value, structure)

    def instructions(self) -> str | None:
        return self._best(("instructions",), lambda reader, value: text_of(reader._structure(value)))

    def arguments(self) -> Any:
        return self._best(
            ("arguments", "input"), lambda reader, value: envelopes.arguments_in(reader._structure(value))
        )

    def result(self) -> Message | None:
        """A result that was recorded as empty is a message with no text, and one that was not recorded is None."""
        if found := self._best(("result", "output"), _as_result):
            return found
        sources = (*self.sources.get("result", ()), *self.sources.get("output", ()))
        return Message("tool") if any(take(self.attributes) in _EMPTY_VALUES for _, take, _ in sources) else None

    def documents(self) -> list[str] | None:
        fields: tuple[Field, ...] = ("documents", "result", "output")
        return self._best(fields, lambda reader, value: envelopes.documents_in(reader._structure(value)))

    def task(self, fields: tuple[Field, ...] = ("task", "input", "messages")) -> str | None:
        return self._best(fields, lambda reader, value: envelopes.task_in(reader._structure(value)))

    def sole_text(self) -> str | None:
        return self._best(("input",), lambda reader, value: envelopes.sole_text_in(reader._structure(value)))

    def last_question(self) -> str | None:
        return self.task(("history",))

    def answer(self) -> str | None:
        return self._best(("output", "reply"), lambda _, value: envelopes.answer_in(value))

    def returned_messages(self) -> list[Message] | None:
        """The conversation that an agent gave back."""
        return self._best(("output",), lambda reader, value: messages_in(reader._structure(value), "user"))

    def recorded_output(self) -> str | None:
        return self._best(("output",), lambda _, value: value if type(value) is str else as_json(value))

    def has_usage(self) -> bool:
        sources = self.sources
        return "input_tokens" in sources or "output_tokens" in sources or "usage" in sources or "cost" in sources

    @property
    def has_guessed_usage(self) -> bool:
        return any(key in self.unknown_keys for key, _, _ in self.sources.get("output_tokens", ())[:1])

    def has_unread_usage(self) -> bool:
        return not self.has_usage() and any(
            "usage" in key and "{" in str(value) for key, value in self.attributes.items()
        )

    def has_content(self) -> bool:
        return any(self.get(field) is not None for field in ("input", "output", "messages", "reply"))

    def offered_tools(self) -> Any:
        """The tool definitions as recorded, cheap to compare."""
        return self.get("tools") or self.requested_tools

    def prompts(self) -> list[str | None]:
        """The prompts that the span names. Only a model call has had its request and its response read."""
        named: list[str | None] = []
        if "prompt_version" in self.sources and (version := self.get("prompt_version")):
            named.append(prompt_label(self.get("prompt_name"), version))
        if "prompts" in self.sources:
            named.append(self.get("prompts"))
        if stored := (self.response and stored_prompt_in(self._about_response())) or self.requested_prompt:
            named.append(stored)
        return named

    def response_id(self) -> str | None:
        """The id in the whole response. It counts only beside a model name: any other id is a framework's own."""
        return text_or_none(first(self._about_response(), "id", "response_id", "responseId"))

    def response_model(self) -> str | None:
        return text_or_none(first(self._about_response(), *_MODEL_KEYS))

    def _about_response(self) -> dict[str, Any]:
        """The part of the response that names the model: itself, LangChain's `llm_output`, or Haystack's `meta`."""
        response = self._whole_response()
        if type(response) is dict:
            replies = response.get("replies")
            for about in (
                response,
                response.get("llm_output"),
                type(replies) is list and replies and dig(replies[0], "meta"),
            ):
                if type(about) is dict and not about.keys().isdisjoint(_MODEL_KEYS):
                    return about
        return {}

    def _whole_response(self) -> Any:
        if self.response is None:
            response = decoded(self.get("output"))
            self.response = (object_in(response) if type(response) is str else response) or ()
        return self.response

    def usage(self, *, model: str | None = None, is_model_call: bool = False) -> StatedUsage | None:
        """The span's tokens and cost. A model call's are also compared with the provider's own figures."""
        sources, usage = self.sources, StatedUsage()
        for field, name in _USAGE_FIELDS:
            if field in sources:
                setattr(usage, name, self.get(field))
        if fields := _MODALITY_FIELDS.intersection(sources):
            counts = {field.removesuffix("_tokens"): self.get(field) for field in sorted(fields)}
            usage.by_modality = {name: tokens for name, tokens in counts.items() if tokens is not None}
        if "input_excludes_cache" in sources:
            usage.cache_was_outside = self.get("input_excludes_cache")
            if usage.cache_was_outside:
                usage.add_cache()
        if "usage" in sources and (whole := self.get("usage")):
            # One object's counts agree with each other, so they outrank single attributes.
            usage = combined(StatedUsage(*astuple(whole)), usage)[0]
        for other in self._providers_usage() if is_model_call else ():
            usage, do_agree = combined(usage, other)
            if not do_agree:
                self.warn(
                    "usage_mismatch",
                    f"The provider's response has {other.input_tokens or 0:,} tokens in and "
                    f"{other.output_tokens or 0:,} out, but the span states other figures, which are what is counted.",
                )
        if not reconcile(usage, model) and is_model_call:
            self.warn(
                "usage_mismatch",
                f"The span states {usage.total_tokens:,} tokens in all, but {usage.input_tokens:,} in and "
                f"{usage.output_tokens:,} out, which are what is counted. Compare it with the provider's bill.",
            )
        if usage.cost_usd is None and "input_cost" in sources and (cost := self.get("input_cost")) is not None:
            usage.cost_usd = cost + (self.get("output_cost") or 0)
        return usage if usage.input_tokens or usage.output_tokens or usage.cost_usd else None

    def _providers_usage(self) -> list[StatedUsage]:
        """The provider's own usage object, from the whole response and from an attribute that copies it."""
        found = []
        if "output" in self.sources and (usage := self._best(("output",), _usage_of_response)):
            found.append(usage)
        if "provider_usage" in self.sources and (usage := self.get("provider_usage")):
            found.append(usage)
        return found


def _usage_of_response(reader: FieldReader, _: Any) -> StatedUsage | None:
    return usage_of_response(reader._whole_response())


def _as_result(_: FieldReader, value: Any) -> Message | None:
    message = result_message(Result(value))
    return message if message.text or message.failed else None


def _without_cut_messages(entries: list[Any]) -> list[Any]:
    """The SDK's cap may fall inside a message. One that lost its role would pass for the user's."""
    whole = [
        entry
        for entry in entries
        if type(entry) is not IndexedEntry or any(path.endswith("role") for path in entry.paths)
    ]
    return whole or entries


def _richness(messages: list[Message]) -> tuple[bool, int]:
    return not messages[-1].unparsed, sum(bool(message.text) + len(message.calls) for message in messages)


def _unparsed(role: Role, recorded: Any, structure: Any) -> list[Message]:
    """An object in no format that we know is shown as it is: it may be a model's structured answer."""
    if type(structure) not in (dict, list) or not structure or "messages" in structure:
        return []
    # LangChain records a result with no generation in it for a call that was cancelled or failed.
    if dig(structure, "generations") in ([], [[]]) and ("llm_output" in structure or "llmOutput" in structure):
        return []
    if "model" in structure and (
        role == "user" or any(key in structure for key in ("id", "usage", "choices", "content"))
    ):
        return []
    if type(structure) is list and any(type(entry) is IndexedEntry or dig(entry, "role") for entry in structure):
        return []
    return [Message(role, as_recorded(recorded, structure), unparsed=True)]
