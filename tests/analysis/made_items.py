"""Small items, written step by step."""

import json

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Agent, RunNode, Turn, Usage


def user(text, **keys):
    return Turn(speaker="User", step_type="user", text=text, run_id="run-clerk", **keys)


def answer(text="Done.", **keys):
    return Turn(speaker="Agent", step_type="answer", text=text, run_id="run-clerk", agent_id="clerk", **keys)


def call(tool, result="ok", *, fails=False, asker=None, context=False, ms=10.0, **arguments):
    return {"tool": tool, "result": result, "fails": fails, "asker": asker, "context": context, "ms": ms} | {
        "arguments": arguments
    }


def item_of(*steps, id="a", status="success", cost=None, **keys):
    """The steps stand between the user's question and the agent's answer, unless they begin with a user's turn."""
    if not (steps and isinstance(steps[0], Turn)):
        steps = (user("Where is my order?"), *steps, answer())
    usage = cost and Usage(100, 10, cost_usd=cost)
    runs = [RunNode(id="run-clerk", parent_id=None, name="clerk", run_type="chain", status=status, turn_range=None)]
    runs[0].kind, runs[0].usage = "agent", usage
    turns = []
    for at, step in enumerate(steps):
        turns += [step] if isinstance(step, Turn) else _call_turns(step, at, runs)
    for at, turn in enumerate(turns):
        turn.turn_id = f"t{at}"
    keys = {"revision": 1, "complete": True, "agents": [Agent("clerk")], "agent_name": "clerk", "usage": usage} | keys
    keys |= {"task_description": turns[0].text, "metadata_table": [], "conversation": turns, "run_tree": runs}
    return Item(schema_version=1, id=id, status=status, **keys)


def _call_turns(step, at, runs):
    tool, run_id, status = step["tool"], f"run-{at}", "error" if step["fails"] else "success"
    runs.append(RunNode(id=run_id, parent_id="run-clerk", name=tool, run_type="tool", status=status, turn_range=None))
    runs[-1].duration_ms = step["ms"]
    shared = {"run_id": run_id, "agent_id": "clerk", "call_id": f"c{at}", "context": step["context"]}
    asked = {"tool": tool, "arguments": step["arguments"], "requested_by": step["asker"] or f"run-llm-{at}"}
    return [
        Turn(speaker="Agent", step_type="action", text=f"{tool}({json.dumps(step['arguments'])})", **asked, **shared),
        Turn(
            speaker="Environment", step_type="error" if step["fails"] else "observation", text=step["result"], **shared
        ),
    ]


def write(folder, *items):
    folder.mkdir(exist_ok=True)
    for item in items:
        (folder / f"{item.id}.json").write_bytes(item.to_json() + b"\n")
    return str(folder)
