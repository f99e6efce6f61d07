"""Items with the new keys and with text that needs formatting, for the viewer's tests."""

from otel_runtree.model.item_parts import Agent, ItemWarning, Link, Score, ToolDefinition, Usage
from tests.analysis.display.items import item, run, turn

TOOL = "look_up_customer_order_history"
ORDERS = (
    '{"orders":[{"id":12345678901234567890,"city":"\\u0627\\u0644\\u0631\\u0628\\u0627\\u0637","total":1.50,'
    '"note":"Left at the door.\\nSigned by a neighbour.","lines":[1,2]}],"next":null}'
)
ANSWER = """## Your order

It **shipped** on Monday, see [the tracker](https://tracker.example/1). ![pixel](https://tracker.example/p.png)

1. Open the `Orders` page
2. Choose *Return*

| Item | Price |
|---|---|
| Lamp | 1.50 |

مرحبا، طلبك رقم 123 في الطريق!

<b>Thanks</b> &amp; goodbye"""
ERROR = "ConnectionError: " + "the warehouse did not answer in time, and neither did its mirror; " * 4 + "giving up"
SCHEMA = {"type": "object", "properties": {"customer": {"type": "string"}}, "required": ["customer"]}
PRODUCER, WORKER = "a" * 32, "b" * 32


def support(id=PRODUCER, **fields):
    """A run with a replayed turn, a tool that fails once, a JSON result and a Markdown answer."""
    start = "2026-03-01T10:00:0{}.000Z".format
    usage = Usage(input_tokens=1200, output_tokens=80, cost_usd=0.0042)
    asking = {"parameters": {"temperature": 0.2}, "finish_reason": "tool_calls", "first_token_ms": 310}
    tool = {"run_type": "tool", "duration_ms": 900}
    runs = [
        run("desk", kind="agent", span_id="00000000000000d1", started_at=start(0), duration_ms=4000, usage=usage),
        run("model", "desk", run_type="llm", model="small-1", started_at=start(0), duration_ms=800, **asking),
        run(TOOL, "desk", id="run-first", status="error", error=ERROR, started_at=start(1), **tool),
        run(TOOL, "desk", id="run-second", span_id="00000000000000c2", started_at=start(2), **tool),
    ]
    call = {"tool": TOOL, "arguments": {"customer": "c-7"}}
    said = [
        ("I will check the address", "desk", "thought", {"context": True}),
        ("Where is my lamp?\nأين طلبي؟", "desk", "user", {}),
        ("The history will tell", "model", "thought", {}),
        (f'{TOOL}(customer="c-7")', "first", "action", call),
        (ERROR, "first", "error", {}),
        (f'{TOOL}(customer="c-7")', "second", "action", call),
        (ORDERS, "second", "observation", {}),
        (ANSWER, "desk", "answer", {}),
    ]
    turns = [turn(*row[:3], turn_id=f"s:{at}", agent_id="desk", **row[3]) for at, row in enumerate(said)]
    about = {
        "task_description": "Where is my lamp?",
        "status": "success",
        "agent_name": "desk",
        "agents": [Agent("desk", [TOOL], [ToolDefinition(TOOL, "Lists a customer's orders.", SCHEMA)])],
        "user_id": "u-42",
        "version": "1.4.0",
        "attributes": {"app.plan": {"tier": "gold"}},
        "started_at": start(0),
        "duration_ms": 4000,
        "usage": usage,
        "scores": [Score(name="helpfulness", value=0, comment="Too slow", source="judge")],
        "warnings": [ItemWarning(code="unpriced_model", message="No price is known for small-1.")],
    }
    return item(id, runs, turns, **about | fields)


def worker():
    """A queued job that links to the tool call in `support`, and to a trace that nobody has."""
    links = [
        Link(trace_id=PRODUCER, span_id="00000000000000c2", run_id="run-job"),
        Link(trace_id="c" * 32, span_id="00000000000000e3", run_id="run-job"),
    ]
    runs = [run("job", span_id="00000000000000f1")]
    return item(WORKER, runs, [turn("Sent", "job", "answer")], task_description="Send the mail", links=links)


def fleet(count):
    """Runs over four days. Every fourth fails in `pay`, and every fifth calls `find` again and again."""
    for number in range(count):
        status = "error" if number % 4 == 0 else "success"
        runs = [run("shop", kind="agent", status=status)]
        turns = [turn(f"Order {number}", "shop", "user", turn_id="u")]
        for at in range(4 if number % 5 == 0 else 1):
            runs.append(run("find", "shop", id=f"run-find-{at}", run_type="tool"))
            call = {"tool": "find", "call_id": f"c{at}", "agent_id": "shop"}
            turns.append(turn('find(q="x")', f"find-{at}", "action", turn_id=f"c{at}", arguments={"q": "x"}, **call))
            turns.append(turn("[]", f"find-{at}", "observation", turn_id=f"r{at}", **call))
        runs.append(run("pay", "shop", run_type="tool", status=status))
        turns.append(turn("Done", "shop", "answer", turn_id="a", agent_id="shop"))
        yield item(
            f"{number:03}",
            runs,
            turns,
            status=status,
            agent_name="shop",
            version=f"v{1 + number % 2}",
            started_at=f"2026-02-0{1 + number % 4}T12:00:{59 - number % 60:02}.000Z",
            duration_ms=1000 * (number + 1),
            usage=Usage(input_tokens=number, cost_usd=0.25),
        )
