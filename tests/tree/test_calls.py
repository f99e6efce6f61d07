from tests.builders import agent, assistant, build, call, llm, outline, result, run_of, span, system, tool, turns, user

TASKS = ["Look into the northern route.", "Look into the southern route."]


def loop(top, asked, results, end=90):
    """A model call that asks, and one that reads the results."""
    said = assistant(*asked)
    return llm(top, 1, 2, [user("Go")], said), llm(top, end, end + 1, [user("Go"), said, *results], assistant("Done"))


def scout(parent, start, end, task, answer):
    run = agent("scout", parent, start, end)
    return run, llm(run, start + 1, end - 1, [system("Scout."), user(f"Your task: {task}")], assistant(answer))


def test_parallel_calls_come_in_request_order_each_with_its_result():
    top = agent("lead", None, 0, 100)
    calls = loop(top, [call("look", city="A"), call("look", city="B")], [])
    b, a = tool("look", top, 3, 9, None, "b", '{"city": "B"}'), tool("look", top, 4, 5, None, "a", '{"city": "A"}')
    assert [text for _, text in turns(build(top, *calls, a, b))[1:5]] == ['look(city="A")', "a", 'look(city="B")', "b"]


def test_one_sub_agent_called_twice_in_parallel_keeps_each_answer_with_its_task():
    top = agent("lead", None, 0, 100)
    asked = [call("scout", f"c{at}", task=task) for at, task in enumerate(TASKS)]
    calls = loop(top, asked, [result("c0", "North is icy"), result("c1", "South is clear")])
    item = build(
        top, *calls, *scout(top, 3, 50, TASKS[1], "South is clear"), *scout(top, 4, 40, TASKS[0], "North is icy")
    )
    assert turns(item)[1:] == [
        ("action", f'scout(task="{TASKS[0]}")'),
        ("system", "Scout."),
        ("answer", "North is icy"),
        ("action", f'scout(task="{TASKS[1]}")'),
        ("answer", "South is clear"),
        ("answer", "Done"),
    ]
    assert [line for line in outline(item) if "scout" in line] == [" scout", " scout-2"]
    assert {(turn.agent_id, turn.addressee) for turn in item.conversation if turn.tool} == {("lead", "scout")}


def test_one_sub_agent_given_the_same_task_twice_is_two_runs():
    top = agent("lead", None, 0, 100)
    first, second = (assistant(call("scout", call_id, task=TASKS[0])) for call_id in ("c0", "c1"))
    history = [user("Go"), first, result("c0", "Icy")]
    tools = tool("scout", top, 3, 20, "c0"), tool("scout", top, 32, 50, "c1")
    item = build(
        *(top, *tools, llm(top, 1, 2, history[:1], first), llm(top, 30, 31, history, second)),
        *(*scout(tools[0], 4, 19, TASKS[0], "Icy"), *scout(tools[1], 33, 49, TASKS[0], "Icy")),
    )
    assert [kind for kind, _ in turns(item)] == ["user", "action", "system", "answer", "action", "answer"]


def test_a_sub_agent_with_no_span_of_any_kind_is_found_by_its_task():
    top = span("main", None, 0, 100)
    calls = loop(top, [call("scout", "c0", task=TASKS[0])], [result("c0", "Icy")])
    asked, said = [user(TASKS[0])], assistant(call("map", "m0"))
    inner = llm(top, 10, 11, asked, said), llm(top, 20, 21, [*asked, said, result("m0", "Snow")], assistant("Icy"))
    assert outline(build(top, *calls, *inner)) == [
        "main",
        " llm-1",
        " scout",
        "  llm-2",
        "  map-1",
        "  llm-3",
        " llm-4",
    ]


def test_a_call_with_no_span_fails_by_its_words_and_has_no_status_while_unanswered():
    top = agent("lead", None, 0, 100)
    calls = loop(
        top, [call("a", "c0"), call("b", "c1")], [result("c0", "Error: down"), result("c1", "Error rates fell")]
    )
    assert [run.status for run in build(top, *calls).run_tree if run.run_type == "tool"] == ["error", "success"]
    assert run_of(build(top, calls[0]), "a-1").status is None


def test_call_ids_that_a_provider_reuses_pair_with_their_own_spans():
    top, history, spans = agent("lead", None, 0, 100), [user("Go")], []
    for at in range(3):
        said = assistant(call("step", "call_0", n=at))
        spans += [llm(top, at * 10, at * 10 + 1, history, said), tool("step", top, at * 10 + 2, at * 10 + 3, "call_0")]
        history = [*history, said, result("call_0", f"r{at}")]
    item = build(top, *spans, llm(top, 50, 51, history, assistant("Done")))
    assert [text for _, text in turns(item)[1:-1]] == ["step(n=0)", "r0", "step(n=1)", "r1", "step(n=2)", "r2"]


def test_an_untyped_span_named_like_the_call_is_that_call():
    top = agent("lead", None, 0, 100)
    own = span("tool: look", top, 3, 9, error="no such city")
    item = build(top, own, *loop(top, [call("look", "c0")], [result("c0", "It failed")]))
    assert (run_of(item, "look-1").span_id, turns(item)[2]) == (own.span_id, ("error", "no such city"))


def test_a_tool_span_around_its_mcp_client_span_is_one_call():
    top = agent("lead", None, 0, 100)
    outer = tool("files_read", top, 3, 9, "c0", "text")
    item = build(
        top, outer, tool("read", outer, 4, 8, result="text", scope="mcp"), *loop(top, [call("files_read", "c0")], [])
    )
    assert (outline(item), len(turns(item))) == (["lead", " llm-1", " files_read-1", " llm-2"], 4)


def test_a_tool_that_merely_uses_a_model_stays_a_tool():
    top = agent("lead", None, 0, 100)
    own = tool("grade", top, 3, 9, "c0", "passed")
    item = build(top, own, llm(own, 4, 5, [user("Score it")], assistant("7")), *loop(top, [call("grade", "c0")], []))
    assert (run_of(item, "grade-1").run_type, run_of(item, "llm-2").parent_id) == ("tool", "run-grade-1")


def test_a_result_that_the_caller_changed_follows_the_sub_agents_answer():
    top = agent("lead", None, 0, 100)
    own = tool("scout", top, 3, 50, "c0", "Saved as report 12")
    item = build(top, own, *scout(own, 4, 40, TASKS[0], "Icy"), *loop(top, [call("scout", "c0", task=TASKS[0])], []))
    assert turns(item)[3:5] == [("answer", "Icy"), ("observation", "Saved as report 12")]


def test_a_tool_that_the_provider_ran_comes_before_the_answer():
    found = {"type": "server_tool_call_response", "id": "s0", "server_tool_call_response": "Oslo"}
    said = assistant({"type": "server_tool_call", "id": "s0", "name": "search"}, found, "It is Oslo")
    assert turns(build(llm(None, 0, 5, [user("Capital?")], said)))[1:] == [
        ("action", "search()"),
        ("observation", "Oslo"),
        ("answer", "It is Oslo"),
    ]


def test_calls_without_ids_are_told_apart_by_which_argument_has_which_value():
    top = agent("helper", None, 0, 100)
    asking = llm(top, 1, 2, said=assistant(call("minus", a=1, b=2), call("minus", a=2, b=1)))
    spans = (
        tool("minus", top, 3, 9, None, "1", '{"a": 2, "b": 1}'),
        tool("minus", top, 4, 9, None, "-1", '{"a": 1, "b": 2}'),
    )
    assert [text for _, text in turns(build(top, asking, *spans))] == ["minus(a=1, b=2)", "-1", "minus(a=2, b=1)", "1"]


def test_a_call_id_outweighs_a_clock_that_is_behind():
    top = agent("helper", None, 0, 100)
    item = build(top, llm(top, 10, 20, said=assistant(call("look", "c1"))), tool("look", top, 5, 8, "c1", "Rain"))
    assert turns(item) == [("action", "look()"), ("observation", "Rain")]


def test_a_final_answer_may_be_a_number():
    assert turns(build(llm(None, 1, 2, said=assistant(call("final_answer", "c1", answer=4))))) == [("answer", "4")]
