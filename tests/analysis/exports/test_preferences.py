"""`export --format preference`: which cases give a pair, and where its prompt ends."""

import json
from collections import Counter

import pytest
from click.testing import CliRunner

import otel_runtree
from otel_runtree.analysis.exports.preferences import PairWriter
from otel_runtree.cli import main
from otel_runtree.model.item_parts import Agent, Score, ToolDefinition, Turn
from tests import builders
from tests.analysis.made_items import answer, call, item_of, user
from tests.labels.chats import judge, message, store
from tests.labels.stores import command
from tests.viewer.versions import choose, folders, order, thought


def outline(pair):
    def said(message):
        return message["tool_calls"][0]["function"]["name"] if "tool_calls" in message else message["content"]

    return [list(map(said, pair[key])) for key in ("prompt", "chosen", "rejected")]


def pair_of(chosen, rejected):
    losses = Counter()
    pair = PairWriter(losses).pair([chosen], [rejected])
    return pair, " ".join(+losses)


def exported(*arguments):
    result = command("export", *arguments, "--format", "preference")
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def test_the_prompt_is_the_chosen_chat_up_to_the_first_reply_that_differs():
    def offering(*names):
        return {"agents": [Agent("clerk", tool_definitions=list(map(ToolDefinition, names)))]}

    find = call("find", "late")
    better = order(1, "v2", find, call("refund", "done"), reply="Refunded.", **offering("find", "refund"))
    worse = order(1, "v1", find, call("stall"), reply="Wait.", **offering("find", "stall", "unused"))
    pair, losses = pair_of(better, worse)
    assert outline(pair) == [
        ["You are clerk v2.", "Where is order 1?", "find", "late"],
        ["refund", "done", "Refunded."],
        ["stall", "ok", "Wait."],
    ]
    assert [tool["function"]["name"] for tool in pair["tools"]] == ["find", "refund", "stall"]
    assert "the prompt has the chosen run's" in losses


def test_a_template_around_the_question_counts_as_instructions():
    def templated(words, reply):
        template = Turn(speaker="System", step_type="system", origin="prompt", text=f"{words}: Why?", agent_id="clerk")
        return item_of(user("Why?"), template, answer(reply))

    pair, _ = pair_of(templated("Be kind", "Because."), templated("Be brief", "So."))
    assert outline(pair) == [["Be kind: Why?"], ["Because."], ["So."]]


def test_words_beside_the_same_call_make_no_difference():
    def run(words, reply):
        before = thought(words)
        before.run_id = "run-llm"
        return order(1, "v1", before, call("find", asker="run-llm"), reply=reply)

    pair, _ = pair_of(run("Let me look.", "Late."), run("One moment.", "Lost."))
    assert outline(pair)[1:] == [["Late."], ["Lost."]]


def test_a_prompt_never_ends_in_a_reply():
    def run(revision):
        draft = answer("A draft.")
        draft.run_id = None
        return item_of(user("Write."), draft, answer(revision))

    pair, _ = pair_of(run("Good."), run("Bad."))
    assert outline(pair) == [["Write."], ["A draft.", "Good."], ["A draft.", "Bad."]]


def test_a_chat_goes_on_as_far_as_its_runs_differ():
    def chat(*replies):
        return item_of(*(turn for at, reply in enumerate(replies) for turn in (user(f"Q{at}"), answer(reply))))

    pair, losses = pair_of(chat("Hi.", "Sure.", "Refunded.", "Bye."), chat("Hi.", "Fine.", "No.", "Bye."))
    assert outline(pair) == [["Q0", "Hi.", "Q1"], ["Sure.", "Q2", "Refunded."], ["Fine.", "Q2", "No."]]
    assert "past a later message" in losses
    pair, losses = pair_of(chat("Sure.", "Bye."), chat("No.", "Bye."))
    assert (outline(pair), losses) == ([["Q0"], ["Sure."], ["No."]], "")


@pytest.mark.parametrize(
    ("worse", "reason"),
    [
        (order(2, "v1"), "the user says different things"),
        (order(1, "v1", reply="It is late, says v2."), "do not give different replies"),
        (item_of(user("Where is order 1?")), "no agent in common that is asked and replies"),
    ],
)
def test_runs_that_do_not_answer_one_prompt_differently_are_left_out_and_counted(worse, reason):
    pair, losses = pair_of(order(1, "v2"), worse)
    assert pair is None
    assert reason in losses


def test_the_prompt_ends_before_a_call_whose_results_differ():
    def run(time, reply):
        return order(1, "v1", call("open"), call("find", f"late, as of {time}"), reply=reply)

    pair, losses = pair_of(run("9:00", "Sorry."), run("9:05", "Wait."))
    assert outline(pair) == [
        ["You are clerk v1.", "Where is order 1?", "open", "ok"],
        ["find", "late, as of 9:00", "Sorry."],
        ["find", "late, as of 9:05", "Wait."],
    ]
    assert "first part ways at a tool's result" in losses
    assert pair_of(run("9:00", "Sorry."), run("9:05", "Sorry."))[0] is None


def test_the_order_of_parallel_calls_makes_no_difference():
    def run(cities, reply):
        return order(1, "v1", *(call("weather", city, asker="run-llm", city=city) for city in cities), reply=reply)

    assert pair_of(run("AB", "Dry."), run("BA", "Dry."))[0] is None
    assert outline(pair_of(run("AB", "Dry."), run("BA", "Wet."))[0])[1:] == [["Dry."], ["Wet."]]


def test_a_difference_inside_a_sub_agent_gives_that_agents_pair(tmp_path):
    def team(found):
        asked = builders.assistant("", builders.call("scout", "c1", task="Find a room"))
        heard = [builders.user("Plan a trip"), asked, builders.result("c1", found)]
        spans = [lead := builders.agent("lead", None, 0, 100), builders.llm(lead, 1, 9, heard[:1], asked)]
        spans.append(tool := builders.tool("scout", lead, 10, 50, "c1", found, '{"task": "Find a room"}'))
        spans.append(scout := builders.agent("scout", tool, 11, 49))
        spans.append(builders.llm(scout, 12, 48, [builders.user("Find a room")], builders.assistant(found)))
        spans.append(builders.llm(lead, 60, 90, heard, builders.assistant(f"So: {found}")))
        [item] = store(tmp_path / found, spans).values()
        return item

    pair, _ = pair_of(team("The Loft"), team("Nothing"))
    assert (pair["agent"], outline(pair)) == ("scout", [["Find a room"], ["The Loft"], ["Nothing"]])


def test_choices_come_before_verdicts_and_a_score_or_a_status_is_not_enough(tmp_path):
    old, new = ([order(number, version) for number in range(7)] for version in ("v1", "v2"))
    new[4].status = "error"
    old[5].scores, new[5].scores = [Score(name="good", value=1)], [Score(name="good", value=0)]
    a, b = folders(tmp_path, a=old, b=new[:6])
    for folder, version, verdict in (a, "v1", "failure"), (b, "v2", "success"):
        records = ({"item_id": f"{version}-{number}", "scheme": "verdict", "value": verdict} for number in range(3))
        judge(folder, "mini", *records)
    choose(a, b, _0="v1", _1="equal")
    pairs, told = exported(a, b)
    assert sorted((*pair["chosen_ids"], *pair["rejected_ids"], pair["source"]) for pair in pairs) == [
        ("v1-0", "v2-0", "choice"),
        ("v2-2", "v1-2", "judge"),
    ]
    for reason in "were split: 1", "opposite verdicts: 1", "tells their runs apart: 2", "only one side has them: 1":
        assert reason in told
    assert sorted(exported(b, a)[0], key=str) == sorted(pairs, key=str)


def test_a_chat_whose_messages_are_traces_gives_one_pair_from_one_folder(tmp_path):
    history, traces = [builders.user("Hello"), builders.assistant("Hi.")], []
    for version, start, reply in ("v1", 1, "No."), ("v2", 3, "Yes."):
        keys = {"version": version, "session": version}
        traces += [
            message(start, "Hello", "Hi.", **keys),
            message(start + 1, "Refund?", reply, history=history, **keys),
        ]
    store(runs := tmp_path / "runs", *traces)
    verdicts = {item.id: "success" if item.version == "v2" else "failure" for item in otel_runtree.load(runs)}
    judge(runs, "mini", *({"item_id": id, "scheme": "verdict", "value": value} for id, value in verdicts.items()))
    [pair], _ = exported(runs, "--compare", "v1", "v2")
    assert (outline(pair), len(pair["chosen_ids"])) == ([["Hello", "Hi.", "Refund?"], ["Yes."], ["No."]], 2)


@pytest.mark.parametrize("flags", [["--format", "preference"], ["--format", "trl", "--compare", "v1", "v2"]])
def test_sides_are_needed_for_pairs_and_for_nothing_else(tmp_path, flags):
    assert CliRunner().invoke(main, ["export", str(*folders(tmp_path, a=[order(1, "v1")])), *flags]).exit_code == 2
