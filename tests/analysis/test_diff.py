"""`diff`: which runs are paired, where they part ways, what decides an outcome, and the gate."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from opentelemetry.sdk.trace import TracerProvider

import otel_runtree
from otel_runtree.analysis import intervals
from otel_runtree.analysis.diff.alignment import aligned, first_difference
from otel_runtree.analysis.steps import pack_steps, unpack_steps
from otel_runtree.cli import main
from otel_runtree.cli.demo_agent import ScriptRunner, Step
from otel_runtree.cli.demo_traffic import trips
from otel_runtree.labels.store import Answer
from otel_runtree.model.item_parts import Score, Turn, Usage
from tests import builders
from tests.analysis.made_items import answer, call, item_of, user, write
from tests.labels.chats import judge, message, store
from tests.labels.stores import save_answers


def diff(*arguments):
    return CliRunner().invoke(main, ["diff", *map(str, arguments)], catch_exceptions=False)


def rows(*arguments):
    result = diff(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def sides(tmp_path):
    return lambda a, b: [Path(write(tmp_path / name, *items)) for name, items in (("a", a), ("b", b))]


def run(question, id, reply="Done.", *calls, **keys):
    return item_of(user(question), *calls, answer(reply), id=id, **keys)


def play_demo(folder, scripts, seed):
    provider = TracerProvider()
    with otel_runtree.capture(tracer_provider=provider) as items:
        runner = ScriptRunner(provider.get_tracer("demo"), random.Random(seed))
        for number, script in enumerate(scripts):
            with otel_runtree.Case(f"trip-{number}", script.task):
                runner.run(script, (1_800_000_000 + number) * 10**9)
    return write(folder, *items)


def with_first_booking(script, **changes):
    booker = script.steps[1].calls[0]
    first = booker.steps[0]
    booker = replace(booker, steps=[replace(first, calls=[replace(first.calls[0], **changes)]), *booker.steps[1:]])
    return replace(script, steps=[script.steps[0], replace(script.steps[1], calls=[booker]), *script.steps[2:]])


def test_it_finds_exactly_the_changes_planted_in_the_demo_agent_and_none_between_two_runs_of_one_version(tmp_path):
    scripts = [trip.script for trip in trips(60, random.Random(1)) if not trip.script.failure][:40]
    old, new = ([replace(script, rating=None) for script in scripts] for _ in "AB")
    down = RuntimeError("no room could be booked")
    old[3] = replace(old[3], steps=old[3].steps[:2], failure=down)
    new[5] = replace(new[5], steps=new[5].steps[:2], failure=down)
    old[8], new[8] = replace(old[8], rating=1), with_first_booking(replace(new[8], rating=0), arguments={"nights": 99})
    new[13] = with_first_booking(new[13], result="Booked, XX-1.")
    new[21] = replace(new[21], steps=[*new[21].steps[:2], Step("Have a good trip.")])
    new[34] = replace(new[34], steps=new[34].steps[1:])
    before, again, after = (play_demo(tmp_path / str(at), side, at) for at, side in enumerate((old, old, new)))

    assert {(row["outcome"], row["first_difference"], row["flaky"]) for row in rows(before, again)} == {
        ("same", None, False)
    }
    found = rows(before, after)
    assert len(found) == 40
    assert {
        row["case_id"]: (row["outcome"], row["source"], row["first_difference"]["what"], row["answer_changed"])
        for row in found
        if row["first_difference"] or row["outcome"] != "same"
    } == {
        "trip-3": ("fixed", "status", "step", True),
        "trip-5": ("broken", "status", "step", True),
        "trip-8": ("broken", "score", "arguments", False),
        "trip-13": ("same", "status", "result", False),
        "trip-21": ("same", "status", "answer", True),
        "trip-34": ("same", "status", "step", False),
    }
    [skipped] = [row for row in found if row["case_id"] == "trip-34"]
    assert skipped["calls_changed"]["researcher"] == -1
    assert skipped["b"]["cost"] < skipped["a"]["cost"]


def pairing(found):
    return sorted((row["paired_by"] or row["outcome"], *(row[s] and row[s]["ids"][0] for s in "ab")) for row in found)


def test_ids_rank_above_words_and_different_ids_never_pair(sides):
    a = [run("One", "a1", case_id="x"), run("Two", "a2", case_id="y"), run("Caf\u00e9  open?", "a3"), run("Four", "a4")]
    b = [run("1", "b1", case_id="x"), run("Two", "b2", case_id="z"), run("Cafe\u0301 open?\n", "b3")]
    assert pairing(rows(*sides(a, [*b, run("Four", "b4", case_id="w")]))) == [
        ("case_id", "a1", "b1"),
        ("only_a", "a2", None),
        ("only_b", None, "b2"),
        ("words", "a3", "b3"),
        ("words", "a4", "b4"),
    ]


def test_long_questions_that_start_alike_and_chats_that_open_alike_stay_apart(sides):
    def chat(id, *said):
        return item_of(*(turn for text in said for turn in (user(text), answer())), id=id)

    def side(name, last):
        long = [run("Summarise: " * 200 + end, name + end) for end in "12"]
        return [*long, chat(f"{name}3", "Hi", "Refund"), chat(f"{name}4", "Hi", "Cancel"), chat(f"{name}5", "Yo", last)]

    assert pairing(rows(*sides(side("a", "Now"), side("b", "Later")))) == [
        ("opening_words", "a5", "b5"),
        *(("words", f"a{number}", f"b{number}") for number in "1234"),
    ]


def test_chats_that_only_share_a_greeting_are_no_repeats(sides):
    def chats(side):
        return [item_of(user("Hi"), answer(), user(f"{side} {n}"), answer(), id=f"{side}{n}") for n in range(2)]

    assert [row["outcome"] for row in rows(*sides(chats("a"), chats("b")))] == ["only_a"] * 2 + ["only_b"] * 2


def test_a_trace_that_holds_several_cases_is_refused(tmp_path):
    root = builders.span("suite", None, 0, 100, {})
    played = [builders.agent("desk", root, 10, 90, {"runtree.case.id": name}) for name in "xy"]
    [item] = store(tmp_path / "runs", [root, *played]).values()
    assert (item.case_id, "several_cases" in [warning.code for warning in item.warnings]) == (None, True)
    assert "holds several cases" in diff(tmp_path / "runs", tmp_path / "runs").stderr


def bare_calls(first, result):
    """A tool loop without a span around it, in which a scripted model takes no time and always uses the same tokens."""
    asked = builders.assistant("", builders.call("weather", "c1", city="Oslo"))
    history = [builders.user("Weather?"), asked, builders.result("c1", result)]
    again = builders.assistant("", builders.call("weather", "c2", city="Oslo"))
    longer = [*history, again, builders.result("c2", result)]
    exchanges = (history[:1], asked), (history, again), (longer, builders.assistant("Take a coat."))
    return [
        [builders.llm(None, 0, 0, heard, said, (50, 5), trace_id=f"{first - at:032x}")]
        for at, (heard, said) in enumerate(exchanges)
    ]


def test_bare_model_calls_are_one_attempt(tmp_path):
    store(tmp_path / "a", *bare_calls(3, "rain"), *bare_calls(6, "rain"))
    store(tmp_path / "b", *bare_calls(3, "snow"))
    [row] = rows(tmp_path / "a", tmp_path / "b")
    assert [(row[side]["repeats"], row[side]["calls"], row[side]["tokens"]) for side in "ab"] == [
        (2, 2, 165),
        (1, 2, 165),
    ]
    assert [row["first_difference"][side]["text"] for side in "ab"] == ["rain", "snow"]


def test_withheld_runs_pair_only_by_id(sides):
    folders = sides(*([run("One", f"{s}1"), run("Two", f"{s}2"), run("3", f"{s}3", s, case_id="x")] for s in "ab"))
    [paired] = [row for row in rows(*folders, "--no-content") if row["paired_by"]]
    assert (paired["case_id"], paired["answer_changed"]) == ("x", None)
    assert "cannot pair 4 runs" in diff(*folders, "--no-content").stderr


def test_masked_case_ids_stay_distinct(sides):
    folders = sides(*([run("Hi", side + name, case_id=f"{name}@shop.no") for name in "xy"] for side in "ab"))
    found = rows(*folders, "--redact-emails")
    assert [(row["paired_by"], "@" in row["case_id"]) for row in found] == [("case_id", False)] * 2


def chat_traces(number, session, order):
    history = [builders.user("Hello"), builders.assistant("How can I help?")]
    return [
        message(number, "Hello", "How can I help?", session=session),
        message(number + 1, "Refund it", "Refunded.", session=session, history=history, orders=[order]),
    ]


@pytest.mark.parametrize("by", ["trace", "session"])
def test_a_chat_whose_messages_are_traces_is_one_case(tmp_path, by):
    store(tmp_path / "a", *chat_traces(1, "s1", "A"), *chat_traces(3, "s2", "A"))
    store(tmp_path / "b", *chat_traces(5, "s1", "B"), by="session")
    [row] = rows(tmp_path / "a", tmp_path / "b", "--by", by)
    assert (row["a"]["repeats"], row["b"]["repeats"], row["a"]["calls"]) == (2, 1, 1)
    assert [row["first_difference"][side]["text"] for side in "ab"] == ['refund(order="A")', 'refund(order="B")']


def test_unrelated_questions_of_one_session_are_cases_of_their_own(tmp_path):
    for side in "ab":
        store(tmp_path / side, message(1, "Hello", "Hi."), message(2, "Refund it", "Done."))
    assert [row["task"] for row in rows(tmp_path / "a", tmp_path / "b")] == ["Hello", "Refund it"]


def test_examples_in_the_prompt_are_not_the_users_words(sides):
    def side(name, example):
        shown = [user(example, context=True), answer("Like so.", context=True)]
        return [item_of(*shown, user(f"Question {n}"), answer(), id=f"{name}{n}") for n in range(2)]

    found = rows(*sides(side("a", "2 + 2?"), side("b", "3 + 3?")))
    assert [(row["paired_by"], row["first_difference"]) for row in found] == [("words", None)] * 2


def steps(*given):
    return unpack_steps(pack_steps(item_of(*given)), "a")


def thought(text):
    return Turn(speaker="Agent", step_type="thought", text=text)


def at_once(*cities):
    return [call("weather", asker="m", city=city) for city in cities]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([call("f", x=1, y=2)], [call("f", y=2, x=1)], None),
        (at_once("Oslo", "Rome"), at_once("Rome", "Oslo"), None),
        ([call("f"), thought("Hm."), answer("Title", aside=True)], [call("f")], None),
        ([call("f"), call("g")], [call("g"), call("f")], ("step", "f({})", "g({})")),
        (at_once("Bern", "Oslo"), at_once("Oslo", "Pisa"), ("arguments", "Bern", "Pisa")),
        ([call("f", "no")], [call("f", "no", fails=True)], ("result", "f({})", "f({})")),
        ([call("f"), answer("A"), call("g", x=1)], [call("f"), answer("B"), call("g", x=2)], ("arguments", "1", "2")),
        ([call("f")], [call("f"), call("f")], ("step", "Done.", "f({})")),
    ],
)
def test_the_first_difference(a, b, expected):
    found = first_difference(steps(*a), steps(*b))
    assert (found and found.differs) == (expected and expected[0])
    assert not found or (expected[1] in found.a.text.preview and expected[2] in found.b.text.preview)


@pytest.mark.parametrize("seed", range(3))
def test_an_alignment_holds_each_step_once_and_starts_to_differ_where_the_report_says(seed):
    rng = random.Random(seed)
    for _ in range(100):
        a, b = (
            steps(*(call(rng.choice("fg"), rng.choice("xy"), n=rng.randrange(2)) for _ in range(rng.randrange(1, 6))))
            for _ in "ab"
        )
        lined_up, first = aligned(a, b), first_difference(a, b)
        assert ([row.a for row in lined_up if row.a], [row.b for row in lined_up if row.b]) == (a, b)
        differing = next((row for row in lined_up if row.differs), None)
        assert differing is first is None or differing.a is first.a or differing.b is first.b


def test_an_alignment_finds_the_equal_steps_after_an_inserted_one():
    a, b = steps(call("f", n=1), call("g"), call("h", n=1)), steps(call("f", n=0), call("f", n=1), call("h", n=2))
    assert [(row.a and row.a.tool, row.b and row.b.tool, row.differs) for row in aligned(a, b)[1:-1]] == [
        (None, "f", "step"),
        ("f", "f", None),
        ("g", None, "step"),
        ("h", "h", "arguments"),
    ]


def test_a_late_difference_in_a_long_text_is_quoted(sides):
    [row] = rows(*sides(*([run("Hi", side, "Dear customer, " * 40 + f"you owe {n}.")] for side, n in ("a5", "b7"))))
    assert [row[side]["answer"][-14:] for side in "ab"] == ["er, you owe 5.", "er, you owe 7."]


def judged(sides, a, b, *flags):
    """Each side is a list of repeats, and each of those a dict of what was said about it. Their answers differ."""
    items = [
        [
            run("Hi", f"{side}{at}", said.get("reply", side), status=said.get("status", "success"), scores=scores)
            for at, said in enumerate(repeats)
            for scores in [[Score(name=name, value=value) for name, value in said.get("scores", {}).items()]]
        ]
        for side, repeats in (("a", a), ("b", b))
    ]
    folders = sides(*items)
    for folder, its_items, repeats in zip(folders, items, (a, b), strict=True):
        for item, said in zip(its_items, repeats, strict=True):
            for name, verdict in enumerate(said.get("people", "").split()):
                save_answers(folder, f"reader{name}", item, [Answer("verdict", verdict)])
            for name, value in said.get("judges", {}).items():
                judge(folder, name, {"item_id": item.id, "scheme": said.get("asked", "verdict"), "value": value})
    [row] = rows(*folders, *flags)
    return row["outcome"], row["source"], *["flaky"] * row["flaky"]


GOOD, BAD, CRASHED = {"people": "success"}, {"people": "failure"}, {"status": "error"}
JUDGED_GOOD, JUDGED_BAD = {"judges": {"j": "success"}}, {"judges": {"j": "failure"}}


def scored(**values):
    return {"scores": values}


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([GOOD | JUDGED_BAD], [BAD | JUDGED_GOOD], ("broken", "person")),
        ([GOOD], [{"people": "partial"}], ("broken", "person")),
        ([BAD], [{"people": "success success failure"}], ("fixed", "person")),
        ([BAD], [{"people": "success failure"}], ("unknown", None)),
        ([JUDGED_BAD | scored(right=1)], [JUDGED_GOOD | scored(right=0)], ("fixed", "judge")),
        ([JUDGED_GOOD], [{"judges": {"j": "success", "stricter": "failure"}}], ("same", "judge")),
        ([scored(right=1, latency=0.9)], [scored(right=0, latency=0.9)], ("broken", "score")),
        ([scored(toxicity=0.9)], [scored(toxicity=0.1, new=0)], ("fixed", "score")),
        ([scored(right=1)], [scored(polite=0)], ("unknown", None)),
        ([scored(stars=5)], [scored(stars=1)], ("same", "status")),
        ([{}], [CRASHED], ("broken", "status")),
        ([{}], [{"status": None}], ("unknown", None)),
        ([GOOD], [CRASHED], ("broken", "status")),
        ([CRASHED], [GOOD], ("fixed", "status")),
        ([BAD], [{}], ("unknown", None)),
        ([BAD], [{"reply": "a"}], ("same", "person")),
        ([GOOD], [scored(right=0) | {"reply": "a"}], ("same", "person")),
        ([GOOD], [CRASHED | {"reply": "a"}], ("broken", "status")),
        ([BAD], [JUDGED_GOOD], ("fixed", "judge")),
        ([BAD | JUDGED_GOOD], [JUDGED_GOOD], ("unknown", None)),
        ([GOOD | CRASHED], [JUDGED_GOOD], ("same", "judge")),
        ([GOOD | CRASHED], [JUDGED_BAD], ("broken", "judge")),
        ([{}, {}, {}], [{}, CRASHED, {}], ("same", "status", "flaky")),
        ([{}], [{}, CRASHED], ("broken", "status", "flaky")),
        ([scored(right=1)], [scored(right=1), CRASHED, CRASHED], ("broken", "score", "flaky")),
    ],
)
def test_outcomes(sides, a, b, expected):
    assert judged(sides, a, b) == expected


@pytest.mark.parametrize(
    ("a", "b", "flags", "expected"),
    [
        (GOOD | scored(right=0), BAD | scored(right=1), ["--question", "right"], ("fixed", "score")),
        (scored(right=1), {}, ["--question", "right"], ("unknown", None)),
        (scored(stars=5), scored(stars=1), ["--question", "stars", "--passes", ">3"], ("broken", "score")),
        (GOOD, {"people": "partial"}, ["--passes", "success", "--passes", "partial"], ("same", "person")),
        (
            *({"asked": "hallucination", "judges": {"j": value}} for value in (False, True)),
            ["--question", "hallucination"],
            ("broken", "judge"),
        ),
    ],
)
def test_a_flag_chooses_the_question(sides, a, b, flags, expected):
    assert judged(sides, [a], [b], *flags) == expected


def test_a_question_that_decides_nothing_is_an_error(sides):
    folders = sides(*([run("Hi", side, scores=[Score(name="tone", label="curt")])] for side in "ab"))
    assert "they have tone" in diff(*folders, "--question", "tine").stderr
    assert "(curt); name them with --passes" in diff(*folders, "--question", "tone").stderr


@pytest.mark.parametrize("flags", ["--question stars --passes =>4", "--passes >=4"])
def test_a_bound_that_nothing_meets_does_not_disable_the_gate(sides, flags):
    folders = sides(*([run("Hi", side, scores=[Score(name="stars", value=n)])] for side, n in (("a", 5), ("b", 1))))
    result = diff(*folders, "--fail-if", "broken", *flags.split())
    assert (result.exit_code, "meets --passes" in result.stderr) == (2, True)


def test_an_earlier_messages_score_does_not_pass_a_chat_that_crashed(sides):
    def chat(side, status):
        case = {"case_id": "x", "case_attempt": "1"}
        first = run("Hi", f"{side}1", scores=[Score(name="right", value=1)], **case)
        return [first, run("Refund it", f"{side}2", status=status, **case)]

    assert rows(*sides(chat("a", "success"), chat("b", "error")))[0]["outcome"] == "broken"


def test_a_stale_label_decides_nothing(sides):
    a, b = sides([first := run("Hi", "a", "One")], [second := run("Hi", "b", "Two")])
    save_answers(a, "reader", first, [Answer("verdict", "success")])
    save_answers(b, "reader", second, [Answer("verdict", "failure")])
    write(b, run("Hi", "b", "Three", revision=2))
    assert rows(a, b)[0]["outcome"] == "unknown"


def test_a_pass_on_one_trace_does_not_pass_the_chat(tmp_path):
    folders = tmp_path / "a", tmp_path / "b"
    before, after = (store(folder, *chat_traces(1, "s", folder.name)).values() for folder in folders)
    save_answers(folders[0], "reader", list(before)[1], [Answer("verdict", "failure")])
    outcomes = []
    for item in after:
        save_answers(folders[1], "reader", item, [Answer("verdict", "success")])
        outcomes += [rows(*folders, "--by", by)[0]["outcome"] for by in ("trace", "session")]
    assert outcomes == ["unknown", "unknown", "fixed", "fixed"]


@pytest.fixture
def twenty(sides):
    """Two of twenty cases break, a further one is missing, and the cost rises by a fifth."""
    a = [run(f"Q{n}", f"a{n}", cost=0.01, version="1") for n in range(21)]
    b = [run(f"Q{n}", f"b{n}", cost=0.012, version="2", status="error" if n < 2 else "success") for n in range(20)]
    return sides(a, b)


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("", 0),
        ("--fail-if broken", 3),
        ("--fail-if broken --json", 3),
        ("--fail-if broken --tolerance 1", 3),
        ("--fail-if broken --tolerance 2", 0),
        ("--fail-if broken --tolerance 9%", 3),
        ("--fail-if broken --tolerance 10%", 0),
        ("--fail-if missing", 3),
        ("--fail-if unknown --fail-if flaky --fail-if changed", 0),
        ("--max-cost-increase 19%", 3),
        ("--max-cost-increase 20%", 0),
        ("--max-cost-increase 0.2", 2),
        ("--tolerance 1", 2),
        ("--fail-if broken --tolerance 100% --where 0", 3),
    ],
)
def test_the_gate(twenty, flags, status):
    assert diff(*twenty, *flags.split()).exit_code == status


def test_a_gate_that_can_check_nothing_fails(sides):
    unpriced = run("Hi", "b", "Other", status=None, usage=Usage(5, 5, cost_usd=0.001, unpriced_calls=1))
    result = diff(*sides([run("Hi", "a", cost=0.01)], [unpriced]), "--fail-if", "broken", "--max-cost-increase", "5%")
    assert result.exit_code == 3
    assert "no case has a known outcome" in result.stderr
    assert "the cost in B is not known for 1 of 1" in result.stderr


def test_unreadable_input_never_ends_in_success(twenty):
    (twenty[1] / "b0.json").write_text('{"schema_version":1,"id":')
    assert diff(*twenty, "--fail-if", "broken", "--tolerance", "5").exit_code == 1


def test_one_folder_with_two_sides_gives_the_same(twenty, tmp_path):
    assert rows(tmp_path / "a", tmp_path / "b", "--compare", "1", "2") == rows(*twenty)
    assert "would be on both sides" in diff(twenty[0], "--compare", "1", "cost > 0").stderr
    assert diff(twenty[0]).exit_code == 2


def test_the_summary(twenty):
    [summary] = rows(*twenty, "--summary")
    assert summary["outcomes"] == {"broken": 2, "fixed": 0, "unknown": 0, "only_a": 1, "only_b": 0, "same": 18}
    assert (summary["mcnemar_p"], summary["measures"]["pass_rate"]["change"]) == pytest.approx((0.5, -0.1))
    assert summary["measures"]["cost"]["interval"] == pytest.approx([0.2, 0.2])


@pytest.mark.parametrize(
    ("broken", "fixed", "p"), [(5, 0, 0.0625), (0, 6, 0.03125), (8, 2, 0.109375), (0, 0, 1), (5000, 5000, 1)]
)
def test_mcnemar(broken, fixed, p):
    assert intervals.mcnemar(broken, fixed) == pytest.approx(p)


def test_paired_intervals_cover_the_truth():
    rng, trials = random.Random(0), 400
    rate = ratio = 0
    for _ in range(trials):
        verdicts = rng.choices([(True, True), (True, False), (False, True), (False, False)], [70, 15, 5, 10], k=40)
        estimate = intervals.paired_rate_difference(verdicts)
        rate += estimate.low <= -0.1 <= estimate.high
        costs = [rng.lognormvariate(0, 0.6) for _ in range(40)]
        low, high = intervals.paired_ratio_interval([(cost, cost * rng.uniform(0.9, 1.7)) for cost in costs])
        ratio += low <= 0.3 <= high
    assert 0.92 <= rate / trials <= 0.98
    assert 0.92 <= ratio / trials <= 0.98


def test_a_users_text_stays_text_in_both_reports(sides):
    words = "`![x](http://example.com/a.png) <b>@team</b>\n# Title \x1b[2J |`` end"
    items = ([run(words, side, words + side, call(words, side), case_id=words)] for side in "ab")
    folders = sides(*items)
    html = MarkdownIt("commonmark").enable("table").render(diff(*folders, "--markdown").stdout)
    assert "&lt;b&gt;@team" in html
    assert not any(mark in html for mark in ("<img", "<b>", "<h1", "<a ", "\x1b"))
    assert not any(mark in diff(*folders).stdout for mark in ("\x1b", "\n# Title"))
