"""`diff` ignores the order of agents that ran in parallel, and no other."""

from itertools import permutations

import pytest

from otel_runtree.analysis.diff.alignment import aligned, first_difference
from otel_runtree.analysis.steps import pack_steps, unpack_steps
from tests.analysis.made_items import write
from tests.analysis.test_diff import rows
from tests.builders import agent, assistant, build, call, llm, result, span, tool, user

QUESTION = user("Which city is warmest?")
CITIES = "Oslo", "Rome", "Bern"


def scout(city, parent, start, end, asked, looks_up, says):
    top = agent(f"{city} scout", parent, start, end)
    calls = [call(name, f"{name}-{city}", city=looks_up.get(city, city)) for name in ("weather", "tides")]
    reply, results = assistant(*calls[:: 1 if start % 2 else -1]), [result(made["id"], "ok") for made in calls]
    return [
        top,
        llm(top, start + 1, start + 2, [asked], reply),
        *(tool(made["name"], top, start + 3, start + 4, made["id"], "ok") for made in calls),
        llm(top, start + 5, start + 6, [asked, reply, *results], assistant(f"{city} {says}")),
    ]


def started_by_code(cities, looks_up=(), says="is mild.", gap=1):
    top = span("main", None, 0, 1000)
    scouts = (scout(c, top, at * gap, at * gap + 20, QUESTION, dict(looks_up), says) for at, c in enumerate(cities, 1))
    return build(top, *(record for records in scouts for record in records))


def called_by_a_model(cities, looks_up=(), says="is mild."):
    top = agent("planner", None, 0, 1000)
    records = [
        top,
        llm(top, 1, 2, [QUESTION], assistant(*(call("ask", city, task=f"Go to {city}") for city in cities))),
    ]
    for at, city in enumerate(cities, 10):
        asking = tool("ask", top, at, 50, city, f"{city} {says}")
        records += [asking, *scout(city, asking, at, 40, user(f"Go to {city}"), dict(looks_up), says)]
    return build(*records)


def steps(item):
    return unpack_steps(pack_steps(item), "a")


@pytest.mark.parametrize("play", [started_by_code, called_by_a_model])
@pytest.mark.parametrize("order", list(permutations(CITIES)))
def test_parallel_agents_are_compared_each_with_itself(play, order):
    before = steps(play(CITIES))
    assert first_difference(before, steps(play(order))) is None
    reworded = aligned(before, steps(play(order, says="is warm.")))
    assert [row.differs for row in reworded if row.differs] == ["answer"] * 3
    changed = first_difference(before, steps(play(order, looks_up={"Rome": "Pisa"}, says="is warm.")))
    assert (changed.differs, "Rome" in changed.a.text.preview, "Pisa" in changed.b.text.preview) == (
        "arguments",
        True,
        True,
    )


def test_the_order_counts_only_if_the_agents_took_turns_on_both_sides():
    in_turn, at_once = steps(started_by_code(CITIES, gap=20)), steps(started_by_code(CITIES[::-1]))
    assert first_difference(in_turn, at_once) is first_difference(at_once, in_turn) is None
    assert first_difference(in_turn, steps(started_by_code(CITIES[::-1], gap=20))).differs == "arguments"


def test_the_answer_has_not_changed_if_another_agents_comes_last(tmp_path):
    [row] = rows(write(tmp_path / "a", started_by_code(CITIES)), write(tmp_path / "b", started_by_code(CITIES[::-1])))
    assert (row["first_difference"], row["answer_changed"]) == (None, False)
