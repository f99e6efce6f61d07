"""What the side-by-side page is sent, and what becomes of the choices that are made in it."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from otel_runtree.cli import main
from otel_runtree.viewer.changed_words import changed_words
from tests.analysis.made_items import call, write
from tests.builders import assistant, user
from tests.labels.chats import message, store
from tests.labels.stores import command
from tests.viewer.versions import choose, command_context, folders, order, sent, site, thought


@pytest.fixture(autouse=True)
def context():
    with command_context():
        yield


def versions(tmp_path, count=3, **keys):
    return folders(tmp_path, **{name: [order(n, name, **keys) for n in range(count)] for name in ("v1", "v2")})


def chosen(*arguments):
    counts = json.loads(command("diff", *arguments, "--json", "--summary").stdout)["choices"]
    return counts and (counts["a_better"], counts["b_better"], counts["equal"])


def all_that_is_sent(page):
    return sent([page.cases(), [page.case({"id": case.id}) for case in page.cases()]])


def texts(row):
    return [cell and [turn["pieces"] for turn in cell["turns"]] for cell in row["cells"]]


@pytest.mark.parametrize(
    ("text", "other", "marked"),
    [
        ("It is late today.", "It is lost for good today.", (["late"], ["lost for good"])),
        ('f(id="a-7", n=2)', 'f(id="a-8", n=2)', (["7"], ["8"])),
        ("订单已经发货", "订单尚未发货", (["已经"], ["尚未"])),
        ("नमस्ते दुनिया", "नमस्ते दुनियो", (["दुनिया"], ["दुनियो"])),
        ("a b", "a  b", ([" "], ["  "])),
    ],
)
def test_only_the_changed_words_are_marked(text, other, marked):
    assert tuple(list(filter(None, pieces[1::2])) for pieces in changed_words(text, other)) == marked


@given(st.text("ab ,\n"), st.text("ab ,\n"))
def test_the_pieces_make_up_each_text_and_the_unmarked_ones_are_in_both(text, other):
    left, right = changed_words(text, other)
    assert ("".join(left), "".join(right), left[::2]) == (text, other, right[::2])


def test_long_texts_are_compared_by_lines():
    lines = [f"row {number} of many\n" for number in range(1000)]
    other = ["first\n", *lines[1:-1], "last\n"]
    assert changed_words("".join(lines), "".join(other))[1][1::2] == ["first\n", "last"]


def test_a_case_has_its_steps_in_rows_with_thoughts_and_instructions_beside_them(tmp_path):
    find = call("find", "late", order=1)
    old = order(1, "v1", find, thought("Hm."), call("refund", sum=5), reply="Done.", cost=0.25)
    new = order(1, "v2", find, call("refund", sum=50), call("mail"), reply="Done.", status="error")
    [[listed], [detail]] = all_that_is_sent(site(*folders(tmp_path, a=[old], b=[new])))
    assert (listed["outcome"], listed["differs"]) == ("broken", "arguments")
    rows = detail["steps"]["rows"]
    assert [row.get("differs") for row in rows] == [None, None, "arguments", "step", None]
    assert detail["steps"]["first"] == 2
    assert [side[0][1] for side in texts(rows[2])] == ["5", "50"]
    assert texts(rows[3]) == [None, [["mail({})"], ["ok"]]]
    assert rows[2]["cells"][0]["before"][0]["pieces"] == ["Hm."]
    assert [side[0][1] for side in texts(detail["steps"]["instructions"])] == ["v1", "v2"]
    assert detail["sides"][0]["facts"] == {"passed by": "status", "calls": "2", "cost": "$0.2500"}


def test_a_case_on_one_side_shows_its_only_run(tmp_path):
    cases, details = all_that_is_sent(site(*folders(tmp_path, a=[order(1, "v1")], b=[order(2, "v2")])))
    assert [case["outcome"] for case in cases] == ["only_a", "only_b"]
    assert [[len(row["cells"]) for row in detail["steps"]["rows"]] for detail in details] == [[1, 1, 1]] * 2


def test_an_annotator_is_sent_the_same_whichever_side_is_a_and_nothing_but_the_steps(tmp_path):
    def runs(version, reply, **keys):
        steps = thought(f"I am {version}."), call("find")
        return [order(n, version, *steps, reply=reply if n else "Same.", **keys) for n in range(61)]

    a, b = folders(
        tmp_path,
        v1=runs("v1", "Late.", status="error", cost=0.125, started_at="2031-01-01T00:00:00Z", prompt_version="v1"),
        v2=runs("v2", "Lost.", cost=0.125, duration_ms=4321),
    )
    cases, details = to_ann = all_that_is_sent(site(a, b, annotator="ann"))
    assert to_ann == all_that_is_sent(site(b, a, annotator="ann"))
    assert [word for word in ("v1", "v2", "clerk", "fixed", "2031", "$", "4.3") if word in json.dumps(to_ann)] == []
    assert len(cases) == 60
    assert 20 <= sum(detail["sides"][0]["answer"] == "Late." for detail in details) <= 40
    assert [detail["sides"] for detail in all_that_is_sent(site(a, b, annotator="bo"))[1]] != [
        detail["sides"] for detail in details
    ]


def test_each_case_counts_by_its_majority_and_a_choice_can_be_changed_or_taken_back(tmp_path):
    a, b = versions(tmp_path, 5)
    assert chosen(a, b) is None
    choose(a, b, _0="v2", _1="v1", _2="v2", _3="v1", _4="v2")
    choose(a, b, _1="v2", _3=None)
    choose(a, b, annotator="bo", _0="v1", _2="v1")
    choose(a, b, annotator="cy", _2="v1")
    assert (chosen(a, b), chosen(b, a)) == ((1, 2, 1), (2, 1, 1))
    assert "B better in 2, A better in 1 and neither in 1 (exact sign test p = 1.000)" in command("diff", a, b).stdout
    assert not (a / ".labels").exists()
    assert "order" not in (b / ".labels/preferences.log").read_text()


def test_a_choice_made_with_the_sides_swapped_replaces_the_earlier_one(tmp_path):
    a, b = versions(tmp_path)
    choose(a, b, _0="v2", _1="v2")
    choose(b, a, _0="v1")
    assert chosen(a, b) == (1, 1, 0)
    assert sum(bool(case.choice) for case in site(b, a, annotator="ann").cases()) == 2


def test_runs_with_one_id_in_three_folders_keep_their_choices_apart(tmp_path):
    a, b, c = folders(tmp_path, **{name: [order(0, name, id="same")] for name in ("v1", "v2", "v3")})
    choose(b, a, _0="v2")
    assert chosen(a, c) is None
    choose(c, a, _0="v1")
    assert (chosen(a, b), chosen(a, c), chosen(c, a), chosen(b, c)) == ((0, 1, 0), (1, 0, 0), (0, 1, 0), None)


def test_two_sides_of_one_folder(tmp_path):
    [runs] = folders(tmp_path, runs=[order(0, "v1"), order(0, "v2")])
    choose(runs, compare=("v1", "v2"), _0="v2")
    assert (chosen(runs, "--compare", "v1", "v2"), chosen(runs, "--compare", "v2", "v1")) == ((0, 1, 0), (1, 0, 0))


def test_a_choice_is_stale_once_a_run_says_something_else_but_outlasts_other_masks_and_a_new_repeat(tmp_path):
    a, b = folders(
        tmp_path,
        **{v: [order(n, v, reply=f"Write to ann@example.com, says {v}.") for n in range(2)] for v in ("v1", "v2")},
    )
    choose(a, b, _0="v2", _1="v2")
    write(b, order(0, "v2", reply="Changed.", revision=2), order(1, "v2", id="v2-later", reply="Again."))
    assert chosen(a, b) == chosen(a, b, "--redact-emails") == (0, 1, 0)
    assert "left out 1 stale choice" in command("diff", a, b).stderr


def test_a_choice_on_a_run_that_changed_while_it_was_on_the_screen_is_refused(tmp_path):
    a, b = versions(tmp_path, 1)
    page = site(a, b, annotator="ann")
    [listed] = page.cases()
    before = page.case({"id": listed.id})
    write(b, order(0, "v2", call("find"), call("mail"), reply="Changed."))
    with pytest.raises(ValueError, match="changed"):
        page.choose({}, json.dumps({"id": listed.id, "shown": before.shown, "better": "first"}).encode())
    assert "Changed." in [side.answer for side in page.case({"id": listed.id}).sides]


def test_a_chat_whose_messages_are_traces_is_one_conversation(tmp_path):
    history = [user("Hello"), assistant("Hi.")]
    for name, start, reply in ("a", 1, "No."), ("b", 3, "Yes."):
        store(tmp_path / name, message(start, "Hello", "Hi."), message(start + 1, "Refund?", reply, history=history))
    [_, [detail]] = all_that_is_sent(site(tmp_path / "a", tmp_path / "b", annotator="ann"))
    assert [len(row["cells"]) for row in detail["steps"]["rows"]] == [1, 1, 1, 2]


def test_a_line_of_a_newer_version_is_named_and_the_others_count(tmp_path):
    a, b = versions(tmp_path)
    choose(a, b, _0="v2")
    with (b / ".labels/preferences.log").open("a") as file:
        file.write('{"version":2}\n')
    result = CliRunner().invoke(main, ["diff", str(a), str(b)])
    assert result.exit_code == 1
    assert "preferences.log:2" in result.stderr
    assert "B better in 1" in result.stdout


@pytest.mark.parametrize(
    "flags",
    [["--view", "--json"], ["--view", "--fail-if", "broken"], ["--annotator", " "], ["--out", "x.txt"], ["--open"]],
)
def test_options_that_cannot_work_are_refused(tmp_path, flags):
    assert CliRunner().invoke(main, ["diff", *map(str, versions(tmp_path, 1)), *flags]).exit_code == 2
