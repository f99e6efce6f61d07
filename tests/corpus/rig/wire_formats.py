"""A model's reply in the wire formats of OpenAI, Anthropic, Gemini and Bedrock Converse.

Each format's function returns the whole response, and the events of its streamed form.
"""

from __future__ import annotations

import json
import struct
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
Event = tuple[str | None, Json | str]

# Short enough that most texts and arguments are streamed in several chunks, cut in the middle of a word.
CHUNK_CHARACTERS = 40


@dataclass
class Reply:
    id: str
    model: str
    text: str
    calls: list[tuple[str, str, Json]]
    usage: Json
    thinking: str | None
    namespaces: dict[str, str]


def pieces(text: str) -> list[str]:
    return [text[at : at + CHUNK_CHARACTERS] for at in range(0, len(text), CHUNK_CHARACTERS)]


def dumps(arguments: Json) -> str:
    return json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))


def typed_event(kind: str, **fields: Any) -> Event:
    return kind, {"type": kind, **fields}


def chat_completions(reply: Reply) -> tuple[Json, Iterator[Event]]:
    used = reply.usage
    usage = {
        "prompt_tokens": used["input"],
        "completion_tokens": used["output"],
        "total_tokens": used["input"] + used["output"],
        "prompt_tokens_details": {"cached_tokens": used["cached"]},
        "completion_tokens_details": {"reasoning_tokens": used["reasoning"]},
    }
    calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": dumps(args)}}
        for id_, name, args in reply.calls
    ]
    finish = "tool_calls" if calls else "stop"
    head = {"id": f"chatcmpl-{reply.id}", "created": int(time.time()), "model": reply.model}
    message = {"role": "assistant", "content": reply.text or None} | ({"tool_calls": calls} if calls else {})

    def events() -> Iterator[Event]:
        chunk = head | {"object": "chat.completion.chunk"}
        deltas: list[Json] = [{"role": "assistant", "content": "" if reply.text else None}]
        deltas += [{"content": piece} for piece in pieces(reply.text)]
        for n, call in enumerate(calls):
            deltas += [{"tool_calls": [call | {"index": n, "function": call["function"] | {"arguments": ""}}]}]
            deltas += [
                {"tool_calls": [{"index": n, "function": {"arguments": p}}]}
                for p in pieces(call["function"]["arguments"])
            ]
        for delta in deltas:
            yield None, chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        yield None, chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
        yield None, chunk | {"choices": [], "usage": usage}
        yield None, "[DONE]"

    choice = {"index": 0, "message": message, "finish_reason": finish}
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, events()


def responses(reply: Reply) -> tuple[Json, Iterator[Event]]:
    used = reply.usage
    text = {"type": "output_text", "text": reply.text, "annotations": []}
    done = {"status": "completed"}
    output = [done | {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "content": [text]}]
    output = output if reply.text else []
    output += [
        done
        | {"type": "function_call", "id": f"fc_{id_}", "call_id": id_, "name": name, "arguments": dumps(args)}
        | ({"namespace": reply.namespaces[name]} if name in reply.namespaces else {})
        for id_, name, args in reply.calls
    ]
    whole = done | {
        "id": f"resp_{reply.id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": reply.model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": used["input"],
            "input_tokens_details": {"cached_tokens": used["cached"], "cache_write_tokens": 0},
            "output_tokens": used["output"],
            "output_tokens_details": {"reasoning_tokens": used["reasoning"]},
            "total_tokens": used["input"] + used["output"],
        },
    }

    def events() -> Iterator[Event]:
        yield typed_event("response.created", response=whole | {"status": "in_progress", "output": [], "usage": None})
        for index, item in enumerate(output):
            if item["type"] == "message":
                empty, kind, delta = {"content": []}, "output_text", reply.text
            else:
                empty, kind, delta = {"arguments": ""}, "function_call_arguments", item["arguments"]
            place = {"output_index": index, "item_id": item["id"], "content_index": 0}
            yield typed_event("response.output_item.added", output_index=index, item=item | empty)
            if item["type"] == "message":
                yield typed_event("response.content_part.added", part=text | {"text": ""}, **place)
            for piece in pieces(delta):
                yield typed_event(f"response.{kind}.delta", delta=piece, **place)
            yield typed_event("response.output_item.done", output_index=index, item=item)
        yield typed_event("response.completed", response=whole)

    return whole, events()


def messages(reply: Reply) -> tuple[Json, Iterator[Event]]:
    used = reply.usage
    usage = {
        "input_tokens": used["input"] - used["cached"],
        "cache_read_input_tokens": used["cached"],
        "cache_creation_input_tokens": 0,
        "output_tokens": used["output"],
    }
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    if reply.thinking:  # Only this format plays a step's reasoning.
        blocks.insert(0, {"type": "thinking", "thinking": reply.thinking, "signature": "unsigned"})
    blocks += [{"type": "tool_use", "id": id_, "name": name, "input": args} for id_, name, args in reply.calls]
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    head = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "model": reply.model}

    def events() -> Iterator[Event]:
        opening = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage | {"output_tokens": 1}}
        yield typed_event("message_start", message=head | opening)
        for index, block in enumerate(blocks):
            if (kind := block["type"]) in ("text", "thinking"):
                empty, deltas = block | {kind: ""}, [{"type": f"{kind}_delta", kind: p} for p in pieces(block[kind])]
            else:
                empty = block | {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(dumps(block["input"]))]
            yield typed_event("content_block_start", index=index, content_block=empty)
            for delta in deltas:
                yield typed_event("content_block_delta", index=index, delta=delta)
            yield typed_event("content_block_stop", index=index)
        yield typed_event("message_delta", delta=stop, usage={"output_tokens": used["output"]})
        yield typed_event("message_stop")

    return head | stop | {"content": blocks, "usage": usage}, events()


def gemini(reply: Reply) -> tuple[Json, Iterator[Event]]:
    """As the Gemini API does: calls have no id, and thoughts are counted apart from the candidates."""
    used = reply.usage
    usage = {
        "promptTokenCount": used["input"],
        "candidatesTokenCount": used["output"] - used["reasoning"],
        "totalTokenCount": used["input"] + used["output"],
    }
    usage |= {
        k: v for k, v in (("cachedContentTokenCount", used["cached"]), ("thoughtsTokenCount", used["reasoning"])) if v
    }
    calls = [{"functionCall": {"name": name, "args": args}} for _, name, args in reply.calls]

    def response(parts: list[Json], last: bool) -> Json:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0} | (
            {"finishReason": "STOP"} if last else {}
        )
        so_far = usage if last else {"promptTokenCount": used["input"], "totalTokenCount": used["input"]}
        return {"candidates": [candidate], "usageMetadata": so_far, "modelVersion": reply.model, "responseId": reply.id}

    parts = [{"text": piece} for piece in pieces(reply.text)] + calls
    events = ((None, response([part], n == len(parts) - 1)) for n, part in enumerate(parts))
    return response(([{"text": reply.text}] if reply.text else []) + calls, True), events


def converse(reply: Reply) -> tuple[Json, Iterator[Event]]:
    """As Bedrock does: inputTokens leaves out the cached tokens, and totalTokens has them."""
    used = reply.usage
    usage = {
        "inputTokens": used["input"] - used["cached"],
        "outputTokens": used["output"],
        "totalTokens": used["input"] + used["output"],
        "cacheReadInputTokens": used["cached"],
        "cacheWriteInputTokens": 0,
    }
    blocks: list[Json] = [{"text": reply.text}] if reply.text else []
    blocks += [{"toolUse": {"toolUseId": id_, "name": name, "input": args}} for id_, name, args in reply.calls]
    stop = {"stopReason": "tool_use" if reply.calls else "end_turn"}
    tail = {"usage": usage, "metrics": {"latencyMs": 30}}

    def events() -> Iterator[Event]:
        yield "messageStart", {"role": "assistant"}
        for index, block in enumerate(blocks):
            place = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                yield "contentBlockStart", place | {"start": {"toolUse": {k: use[k] for k in ("toolUseId", "name")}}}
                deltas = [{"toolUse": {"input": piece}} for piece in pieces(dumps(use["input"]))]
            else:
                deltas = [{"text": piece} for piece in pieces(block["text"])]
            for delta in deltas:
                yield "contentBlockDelta", place | {"delta": delta}
            yield "contentBlockStop", place
        yield "messageStop", stop
        yield "metadata", tail

    return {"output": {"message": {"role": "assistant", "content": blocks}}} | stop | tail, events()


def aws_frame(event: Event) -> bytes:
    fields = {":event-type": event[0], ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(k)]) + k.encode() + b"\x07" + struct.pack(">H", len(v)) + v.encode() for k, v in fields.items()
    )
    payload = json.dumps(event[1]).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def server_sent(event: Event) -> str:
    name, data = event
    payload = data if isinstance(data, str) else json.dumps(data)
    return (f"event: {name}\n" if name else "") + f"data: {payload}\n\n"
