"""Small Claude Code transcripts and Codex rollouts, written line by line."""

import itertools
import json
from datetime import UTC, datetime, timedelta

SESSION = "11111111-2222-4333-8444-555555555555"
OPUS, HAIKU = "claude-opus-4-8", "claude-haiku-4-5"

_ticks = itertools.count()


def _now():
    return f"{datetime(2026, 7, 1, tzinfo=UTC) + timedelta(seconds=next(_ticks)):%Y-%m-%dT%H:%M:%S}.000Z"


def append(path, *rows):
    """Rows that are text go in as they are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(row if isinstance(row, str) else json.dumps(row) + "\n" for row in rows)
    return path


def session_file(home, session=SESSION):
    return home / "projects" / "-srv-app" / f"{session}.jsonl"


def agent_file(home, agent, folder="subagents"):
    return session_file(home).with_suffix("") / folder / f"agent-{agent}.jsonl"


def _line(kind, message, more):
    timestamp = _now()
    return {"type": kind, "message": message, "uuid": timestamp, "timestamp": timestamp, "sessionId": SESSION} | more


def user(content, **more):
    return _line("user", {"role": "user", "content": content}, more)


def assistant(message_id, *blocks, model=OPUS, fresh=100, output=10, usage=(), stop="end_turn", **more):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    counts = {"input_tokens": fresh, "output_tokens": output, **dict(usage)}
    message = {"id": message_id, "role": "assistant", "model": model, "content": content, "stop_reason": stop}
    return _line("assistant", message | {"usage": counts}, more)


def tool_use(call_id, name, **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def tool_result(call_id, content, failed=False, **more):
    return user([{"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": failed}], **more)


def rollout_file(home, thread):
    return home / "sessions/2026/07/01" / f"rollout-2026-07-01T00-00-00-{thread}.jsonl"


def codex(kind, **payload):
    return {"timestamp": _now(), "type": kind, "payload": payload}


def meta(thread, parent=None, **more):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": parent}}} if parent else "cli"
    return codex("session_meta", id=thread, source=source, model_provider="openai", **more)


def turn(turn_id, prompt, model="gpt-5.4"):
    return [
        codex("turn_context", turn_id=turn_id, model=model),
        codex("response_item", type="message", role="user", content=[{"type": "input_text", "text": prompt}]),
        codex("event_msg", type="user_message", message=prompt),
    ]


def says(text):
    return codex("response_item", type="message", role="assistant", content=[{"type": "output_text", "text": text}])


def _tokens(tokens_in, tokens_out, cached=0):
    return {"input_tokens": tokens_in, "output_tokens": tokens_out, "cached_input_tokens": cached}


def token_count(total, last=None):
    info = {"total_token_usage": _tokens(*total), "last_token_usage": _tokens(*(last or total))}
    return codex("event_msg", type="token_count", info=info)


def usage_record(response_id, tokens):
    return codex("token_usage_record", response_id=response_id, usage=_tokens(*tokens))


def turns(item):
    return [(turn.step_type, turn.text) for turn in item.conversation]
