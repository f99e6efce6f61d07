"""An item with asides and with turns that the application wrote, for the tests of everything that reads items."""

from otel_runtree.model.item_parts import EMPTY_RESULT, QUOTE_MARK, Agent, Turn, Usage
from otel_runtree.model.item_tree import set_turn_ranges
from tests.analysis.display.items import item, run

QUESTION, ANSWER = "Where is order 7?", "It ships on Monday."
SUMMARY = "The customer asks about order 7, which is packed."
TITLE = "Late parcel"
_SPEAKERS = {"system": "System", "user": "User", "action": "Agent (Action)", "observation": "Environment"}


def said(turn_id, on, step, text, agent="desk", **keys):
    speaker, agent_id = _SPEAKERS.get(step, "Agent"), None if step == "user" else agent
    return Turn(
        turn_id=turn_id, run_id=f"run-{on}", agent_id=agent_id, speaker=speaker, step_type=step, text=text, **keys
    )


def with_asides(id="asides", **fields):
    """A guard agent, a model call inside a tool, a summariser, and a title that is written after the answer."""

    def model(name, parent, **keys):
        keys |= {"id": f"run-{name}", "run_type": "llm", "model": "small-1", "usage": Usage(100, 10)}
        return run("small-1", parent, **keys)

    runs = [
        run("desk", kind="agent", usage=Usage(700, 70)),
        run("guard", "desk", kind="agent", aside=True, usage=Usage(100, 10)),
        model("check", "guard", aside=True, finish_reason="length"),
        model("first", "desk"),
        run("look_up", "desk", run_type="tool", usage=Usage(100, 10)),
        model("inner", "look_up", aside=True),
        model("summarise", "desk", aside=True),
        model("second", "desk"),
        run("notify", "desk", run_type="tool"),
        model("last", "desk"),
        model("title", "desk", aside=True),
    ]
    prompt = {"aside": True, "origin": "prompt"}
    look_up = {"tool": "look_up", "arguments": {"order": 7}, "requested_by": "run-first", "call_id": "call00001"}
    notify = {"tool": "notify", "arguments": {}, "requested_by": "run-second", "call_id": "call00002"}
    turns = [
        said("rules", "desk", "system", "Help the customer."),
        said("question", "desk", "user", QUESTION),
        said("guard-rules", "guard", "system", "Say whether it is safe.", "guard", aside=True),
        said("guard-prompt", "guard", "system", f"Check: {QUOTE_MARK}", "guard", quotes=[["question"]], **prompt),
        said("verdict", "check", "answer", "safe", "guard", aside=True),
        said("look", "look_up", "action", "look_up(order=7)", **look_up),
        said("inner-prompt", "inner", "system", "Write SQL for order 7.", **prompt),
        said("sql", "inner", "answer", "SELECT state FROM orders", aside=True),
        said("found", "look_up", "observation", "packed", call_id="call00001"),
        said("summary-prompt", "summarise", "system", f"Summarise: {QUOTE_MARK}", **prompt),
        said("summarised", "summarise", "answer", SUMMARY, aside=True),
        said("summary", "desk", "system", f"So far: {QUOTE_MARK}", origin="summary", quotes=[["summarised"]]),
        said("notify", "notify", "action", "notify()", **notify),
        said("notified", "notify", "observation", EMPTY_RESULT, call_id="call00002"),
        said("answer", "last", "answer", ANSWER),
        said("title-prompt", "title", "system", "Give this chat a title.", **prompt),
        said("title", "title", "answer", TITLE, aside=True),
    ]
    set_turn_ranges(runs, turns)
    about = {"task_description": QUESTION, "status": "success", "agent_name": "desk", "usage": Usage(700, 70)}
    return item(id, runs, turns, agents=[Agent("desk"), Agent("guard")], **about | fields)


def turn_of(made, turn_id):
    return next(turn for turn in made.conversation if turn.turn_id == turn_id)


def with_turns(*turns, **fields):
    """One agent that has these turns."""
    runs = [run("desk", kind="agent")]
    set_turn_ranges(runs, list(turns))
    return item(runs=runs, turns=turns, agent_name="desk", agents=[Agent("desk")], **fields)


def with_scripted_roles():
    """A summary that was sent as the assistant's, and a command's output that was sent as the user's."""
    return with_turns(
        said("rules", "desk", "system", "Run commands."),
        said("summary", "desk", "system", "I have cloned the repository.", origin="summary", sent_as="assistant"),
        said("question", "desk", "user", "List the files."),
        said("command", "desk", "thought", "ls"),
        said("output", "desk", "observation", "setup.py", sent_as="user"),
        said("answer", "desk", "answer", "There is only setup.py."),
        id="scripted",
    )
