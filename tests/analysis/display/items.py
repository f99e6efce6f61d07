"""Small and huge items for the tests of `show` and `view`."""

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Agent, RunNode, Turn, Usage

MARKUP = '<img src=x onerror="document.title=1"></script><!-- [bold red]{{ 7*7 }}[/] &amp;'


def run(name, parent=None, **fields):
    defaults = {"id": f"run-{name}", "run_type": "chain", "status": "success", "turn_range": None}
    return RunNode(name=name, parent_id=parent and f"run-{parent}", **defaults | fields)


def turn(text, on=None, step="thought", **fields):
    return Turn(speaker="Agent", step_type=step, text=text, run_id=on and f"run-{on}", **fields)


def item(id="one", runs=(), turns=(), **fields):
    defaults = {"revision": 1, "complete": True, "task_description": f"Task {id}", "metadata_table": []}
    return Item(schema_version=1, id=id, run_tree=list(runs), conversation=list(turns), **defaults | fields)


def team(id="team", **fields):
    """A lead with two sub-agents. The second one's tool fails."""
    start = "2026-01-01T10:00:0{}.000Z".format
    usage = Usage(input_tokens=5410, output_tokens=256, cost_usd=0.0019208)
    runs = [
        run("lead", turn_range=(0, 5), started_at=start(0), duration_ms=8000, usage=usage),
        run("scout", "lead", turn_range=(1, 2), started_at=start(0), duration_ms=2000),
        run("clerk", "lead", turn_range=(3, 4), started_at=start(4), duration_ms=4000),
        run("look", "scout", run_type="tool", turn_range=(2, 2), started_at=start(1), duration_ms=30),
        run("book", "clerk", run_type="tool", status="error", turn_range=(4, 4), error="sold out"),
    ]
    turns = [
        turn("Plan it", "lead", "user"),
        turn("I will look", "scout", agent_id="scout"),
        turn("Sunny", "look", "observation", agent_id="scout"),
        turn("I will book", "clerk", agent_id="clerk"),
        turn("sold out", "book", "error", agent_id="clerk"),
        turn("All done", "lead", "answer", agent_id="lead"),
    ]
    agents = [Agent(name) for name in ("lead", "scout", "clerk")]
    about = {"status": "success", "agents": agents, "started_at": start(0), "duration_ms": 8000, "usage": usage}
    return item(id, runs, turns, **about | fields)


def wide(count):
    runs = [run(f"t{number}", "top", run_type="tool", turn_range=(number, number)) for number in range(count)]
    return item("wide", [run("top"), *runs], [turn(f"Words of turn {number}", f"t{number}") for number in range(count)])


def deep(count):
    runs = [run(f"d{number}", f"d{number - 1}" if number else None) for number in range(count)]
    return item("deep", runs, [turn("at the top", "d0"), turn("at the bottom", f"d{count - 1}")])


def with_everywhere(text):
    runs = [run(text, model=text, error=text)]
    turns = [turn(text, text, text, agent_id=text, addressee=text)]
    return item("odd", runs, turns, task_description=text, agent_name=text, service=text, tags=[text])


def save(folder, *items):
    for saved in items:
        draft = folder / ".draft"
        draft.write_bytes(saved.to_json() + b"\n")
        draft.replace(folder / f"{saved.id}.json")
    return folder
