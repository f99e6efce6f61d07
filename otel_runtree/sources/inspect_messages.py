"""The messages of one sample of an Inspect AI log, in a form that the dialects read.

To save space, Inspect moves each long text of an event to the sample's `attachments`, and leaves `attachment://<key>`
in its place. It also keeps the messages that model calls replay in one pool, of which each call names ranges.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from otel_runtree.model.jsontext import Row, dumps
from otel_runtree.otlp.fields import as_list, as_object, objects_in

# A text with one of these prefixes refers to an attachment. Early versions of Inspect wrote `tc://`.
_REFERENCES = ("attachment://", "tc://")
_MEDIA = ("image", "audio", "video", "document")
# A call names its input by ranges in a pool of messages, so a small file can replay any number of them. This many take
# 400 MB, and are more than a loop of 7,000 steps replays.
MAX_REPLAYED = 50_000_000


class SampleMessages:
    def __init__(self, sample: Row) -> None:
        self._attachments = as_object(sample.get("attachments"))
        self._ids_read: set[str] = set()
        events = objects_in(sample.get("events"))
        self._submissions = sorted(self._submissions_in(events), key=lambda found: -len(found[0]))
        begun = (event for event in events if event.get("event") == "span_begin")
        self._labels = tuple({f"[{event.get('name')}] " for event in begun if event.get("type") == "agent"})
        pool = as_object(sample.get("events_data")).get("messages") or sample.get("message_pool")
        self._pool = [self.standard(message) for message in objects_in(pool)]
        self._replayed = 0

    def input_of(self, event: Row) -> list[Row]:
        """Raises ValueError."""
        messages = [self.standard(message) for message in objects_in(event.get("input"))]
        for bounds in as_list(event.get("input_refs")):
            match bounds:
                case [int(start), int(end)] if 0 <= start <= end <= len(self._pool):
                    self._replayed += end - start
                case _:
                    raise ValueError("a model call names messages that the sample does not hold")
            if self._replayed > MAX_REPLAYED:
                raise ValueError(f"the model calls of one sample may replay at most {MAX_REPLAYED:,} messages")
            messages += self._pool[start:end]
        return messages

    def reply(self, output: Row, *, with_calls: bool = True) -> list[Row]:
        """The first choice of a model's output, unless it is the empty one that stands in for a failed call's."""
        for choice in objects_in(output.get("choices"))[:1]:
            message = self.standard(as_object(choice.get("message")) | {"role": "assistant"})
            if with_calls if "tool_calls" in message else message["content"]:
                return [message]
        return []

    def never_sent(self, messages: list[Row]) -> list[Row]:
        """The prompts that end a sample, as when a limit stopped it. Call this after reading all the model calls."""
        unsent = list(takewhile(self._is_unsent_prompt, reversed(messages)))
        return [self.standard(message) for message in reversed(unsent)]

    def _is_unsent_prompt(self, message: Row) -> bool:
        is_prompt = message.get("role") in ("user", "system")
        return is_prompt and "id" in message and str(message["id"]) not in self._ids_read

    def standard(self, message: Row) -> Row:
        self._ids_read.add(str(message.get("id")))
        standard = {"role": str(message.get("role")), "content": self.content(message.get("content"))}
        if standard["role"] == "assistant":
            content = self._unlabelled(standard["content"])
            is_relayed = content != standard["content"] and not message.get("tool_calls")
            if is_relayed and (original := self._submission_in(content)):
                return self.standard(original)
            standard["content"] = content
        if calls := objects_in(message.get("tool_calls")):
            standard["tool_calls"] = [
                {"id": call.get("id"), "name": call.get("function"), "arguments": self.resolved(call.get("arguments"))}
                for call in calls
            ]
        if standard["role"] == "tool":
            standard |= {"tool_call_id": message.get("tool_call_id"), "name": message.get("function")}
            # The model is sent the error in place of the content.
            if error := message.get("error") or message.get("tool_error"):
                standard |= {"content": self.resolved(as_object(error).get("message", error)), "status": "error"}
        return standard

    def _submission_in(self, content: Any) -> Row | None:
        """The reply that called `submit`, which an agent hands back as a text that ends in the answer."""
        text = content if isinstance(content, str) else objects_in(content)[-1].get("content")
        return next((reply for answer, reply in self._submissions if str(text).endswith(answer)), None)

    def _submissions_in(self, events: list[Row]) -> Iterator[tuple[str, Row]]:
        for event in events:
            for choice in objects_in(as_object(event.get("output")).get("choices"))[:1]:
                match choice.get("message"):
                    case {"tool_calls": [{"function": "submit", "arguments": {"answer": str(answer)}}]} if answer:
                        yield str(self.resolved(answer)), choice["message"]

    def _unlabelled(self, content: Any) -> Any:
        """After a handoff, the agent's replies are replayed under its name, and would pass for new ones."""
        if isinstance(content, list):
            return [
                part | {"content": self._unlabelled(part["content"])} if as_object(part).get("type") == "text" else part
                for part in content
            ]
        return content.partition("] ")[2] if isinstance(content, str) and content.startswith(self._labels) else content

    def content(self, content: Any) -> Any:
        content = self.resolved(content)
        if isinstance(content, dict | list):
            return [new for part in (content if isinstance(content, list) else [content]) for new in _parts(part)]
        return content if content is None or isinstance(content, str) else dumps(content)

    def resolved(self, value: Any) -> Any:
        """The value, with each attachment in the place of its reference."""
        if isinstance(value, str):
            return self._attachments.get(value.partition("://")[2], value) if value.startswith(_REFERENCES) else value
        if isinstance(value, list):
            return [self.resolved(inner) for inner in value]
        return {key: self.resolved(inner) for key, inner in value.items()} if isinstance(value, dict) else value


def _parts(part: Any) -> list[Any]:
    """OpenTelemetry's parts for one of Inspect's."""
    kind = as_object(part).get("type")
    if kind == "text":
        return [{"type": "text", "content": part.get("text")}]
    if kind == "reasoning":
        # Redacted reasoning is encrypted, and only its summary can be read.
        text = (not part.get("redacted") and part.get("reasoning")) or part.get("summary")
        return [{"type": "reasoning", "content": text}] if text else []
    if kind in _MEDIA:
        return [{"type": "uri", "modality": kind, "uri": part.get(kind)}]
    if kind == "tool_use":
        call = {"id": part.get("id"), "name": part.get("name") or part.get("tool_type")}
        result = {"response": part.get("error") or part.get("result"), "is_error": bool(part.get("error"))}
        return [
            {"type": "server_tool_call", "server_tool_call": part.get("arguments"), **call},
            {"type": "server_tool_call_response", **call, **result},
        ]
    return [part]
