"""Renders the chats on the standard input with each template in a folder, and prints what is wrong, as JSON.

A template escapes texts in its own way. So each chat is rendered twice: as it is, which must not raise, and with a
marker in place of each text, tool name and set of arguments, which shows what the template kept and where.
"""

import json
import re
import sys
from copy import deepcopy
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

MARKER = re.compile(r"Q[a-z]+\d+Q")
ONE_CALL = [
    {"role": "user", "content": "?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "a", "type": "function", "function": {"name": "look", "arguments": {}}}],
    },
    {"role": "tool", "tool_call_id": "a", "name": "look", "content": "!"},
]


def render(template, messages, tools):
    return render_jinja_template([messages], tools, chat_template=template, bos_token="<s>", eos_token="</s>")[0][0]


def with_markers(messages):
    """A copy with markers, the markers of its texts, and those of each call: its name, its arguments and its result."""
    messages, texts, calls = deepcopy(messages), [], {}
    for position, message in enumerate(messages):
        for call in message.get("tool_calls", ()):
            name, arguments = f"Qname{len(calls)}Q", f"Qarguments{len(calls)}Q"
            calls[call["id"]] = [name, arguments, None, call["function"]["name"]]
            call["function"] = {"name": name, "arguments": {"key": arguments}}
        if message["role"] == "tool":
            call = calls[message["tool_call_id"]]
            message["content"] = call[2] = f"Qresult{position}Q"
            message["name"] = call[0] if message["name"] == call[3] else "Qname999999Q"
        elif message["content"]:
            message["content"] = f"Q{'beside' if 'tool_calls' in message else message['role']}{position}Q"
            texts.append(message["content"])
    return messages, texts, [call[:3] for call in calls.values()]


def faults(template, chat):
    messages, texts, calls = with_markers(chat["messages"])
    try:
        render(template, chat["messages"], chat.get("tools"))
        found = MARKER.findall(render(template, messages, None))
    except Exception as error:
        return {f"refused: {error}"}
    expected = [*texts, *(marker for call in calls for marker in call if marker)]
    if missing := {f"missing: {marker.strip('Q0123456789')}" for marker in expected if marker not in found}:
        return missing
    for name, arguments, result in calls:
        # A name just before a result is either the template's label for it, or that of the call that it follows.
        before = found[: found.index(result)] if result else None
        if before is not None and (arguments not in before or (before[-1].startswith("Qname") and before[-1] != name)):
            return {"a result is credited to another tool"}
    results = [marker for marker in found if marker.startswith("Qresult")]
    return set() if results == [call[2] for call in calls if call[2]] else {"results are out of order"}


def main():
    chats = [json.loads(line) for line in sys.stdin]
    paths = sorted(Path(sys.argv[1]).glob("*.jinja"))
    templates = {path.stem: path.read_text("utf-8") for path in paths}
    # TRL's own `supports_tool_calling` asks the same of a template, but cannot be imported without PyTorch.
    with_tools = {name: text for name, text in templates.items() if not faults(text, {"messages": ONE_CALL})}
    found = {
        name: sorted({fault for chat in chats for fault in faults(text, chat)}) for name, text in with_tools.items()
    }
    print(json.dumps(found))


main()
