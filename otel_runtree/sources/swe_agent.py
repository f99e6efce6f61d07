"""SWE-agent's `.traj` files, as chat logs.

`history` has the messages that the model saw. Without function calling, a reply names its command in `action`, and the
command's output comes back in the user's role. `trajectory` repeats the steps, and only it has the last one's output.
"""

from __future__ import annotations

from otel_runtree.model.jsontext import Row, parsed
from otel_runtree.model.span import Attributes
from otel_runtree.otlp.fields import as_object, objects_in

_STATS = {
    "gen_ai.usage.input_tokens": "tokens_sent",
    "gen_ai.usage.output_tokens": "tokens_received",
    "gen_ai.usage.cost": "instance_cost",
}


def is_trajectory(raw: Row) -> bool:
    history = objects_in(raw.get("history"))
    has_actions = any("action" in message for message in history) or ("trajectory" in raw and "info" in raw)
    return has_actions and bool(history) and all("role" in message and "agent" in message for message in history)


def as_chat(raw: Row) -> Row:
    history, steps = objects_in(raw["history"]), objects_in(raw.get("trajectory"))
    messages: list[Row] = []
    for message in [*history, *_after(history, steps)]:
        messages.append(_standard(message, messages[-1] if messages else {}, f"action-{len(messages)}"))
    agent = as_object(as_object(parsed(raw.get("replay_config"))).get("agent"))
    chat = {key: value for key, value in raw.items() if key not in ("history", "trajectory", "replay_config")}
    named = {"agent": history[0]["agent"], "model": as_object(agent.get("model")).get("name")}
    return chat | {key: value for key, value in named.items() if value} | {"messages": messages}


def usage(raw: Row) -> Attributes:
    """The run's totals. A replayed demonstration has zeros, which are not measurements."""
    stats = as_object(as_object(raw.get("info")).get("model_stats"))
    return {key: stats[name] for key, name in _STATS.items() if stats.get(name)}


def _after(history: list[Row], steps: list[Row]) -> list[Row]:
    """The messages for the end of the run, which the model was not sent again."""
    replies = [message for message in history if message["role"] == "assistant" and not message.get("is_demo")]
    if not (steps and replies):
        return []
    last = steps[-1]
    output = [{"role": "tool", "content": last["observation"]}] if last.get("observation") is not None else []
    if str(replies[-1].get("action")).strip() == str(last.get("action")).strip():
        return output if history[-1] is replies[-1] else []
    reply = {"role": "assistant", "content": last.get("thought"), "action": last.get("action")}
    return [reply, *output] if len(steps) > len(replies) else []


def _standard(message: Row, previous: Row, call_id: str) -> Row:
    role, content = message["role"], message.get("content")
    if message.get("is_demo"):
        return {"role": "system", "content": content}
    if role == "assistant" and not message.get("tool_calls") and (action := str(message.get("action") or "").strip()):
        call = {"id": call_id, "name": "bash", "arguments": {"command": action}}
        return {"role": role, "content": message.get("thought", content), "tool_calls": [call]}
    if role in ("user", "tool") and (calls := objects_in(previous.get("tool_calls"))):
        return {"role": "tool", "content": content, "tool_call_id": calls[0].get("id")}
    return message
