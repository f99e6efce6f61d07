"""`show` for a reader with a budget, such as a coding agent."""

import random
import re

import pytest
from click.testing import CliRunner

from otel_runtree.cli import main
from tests.analysis.made_items import answer, call, item_of, user, write
from tests.labels.stores import command
from tests.slow import mostly_slow

LONG = " ".join(f"word{number}" for number in range(2000))


@pytest.fixture
def runs(tmp_path):
    long = item_of(
        user("Read it."), *(call("read", LONG, page=page) for page in range(40)), answer("The end."), id="long"
    )
    return write(tmp_path / "runs", long, *(item_of(id=f"short{number}", status="error") for number in range(60)))


def show(runs, *flags):
    return command("show", runs, *flags).stdout


def test_an_id_or_its_start_and_a_condition_choose_the_runs(runs):
    assert re.findall(r"short\d+", show(runs, "--id", "short1")) == ["short1"]
    assert "The end." in show(runs, "--id", "lo")
    assert len(re.findall(r"short\d+", show(runs, "--where", "status = 'error'"))) == 60
    assert "no run has the id 'x'" in CliRunner().invoke(main, ["show", runs, "--id", "x"]).stderr


def test_an_outline_keeps_both_ends_and_says_how_to_get_the_rest(runs):
    outline = show(runs, "--id", "long", "--max-chars", 2000)
    assert 1500 < len(outline) <= 2000
    assert all(text in outline for text in ("1 User user: Read it.", "The end.", "are left out", "--turn N"))
    assert re.findall(r"(?m)^(\d+) clerk", show(runs, "--id", "long", "--turn", "4-6", "--max-chars", 2000)) == list(
        "456"
    )
    assert "--turn" not in show(runs, "--id", "short1", "--max-chars", 2000)


def test_a_list_names_each_runs_signals_and_an_outline_says_where_they_are(tmp_path):
    looping = item_of(user("Find it."), *(call("find", "Nothing.", key=1) for _ in range(4)), answer("No."), id="loop")
    runs = write(tmp_path / "runs", looping, item_of(id="plain"))
    assert "10 turns  [signals: repeated_call]  " in show(runs, "--max-chars", 1000)
    assert "signals: repeated_call (turns 2-9)" in show(runs, "--id", "loop", "--max-chars", 1000)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--id", "long", "--turn", "9-4"], "ends before it starts"),
        (["--id", "long", "--turn", "83"], "has 82 turns"),
        (["--id", "long", "--offset", "500"], "choose that with --turn N"),
        (["--offset", "61"], "only 61 runs match"),
    ],
)
def test_a_part_that_does_not_exist_is_named(runs, flags, message):
    done = CliRunner().invoke(main, ["show", runs, *flags])
    assert (done.exit_code, message in done.stderr) == (2, True)


def pages(runs, *flags):
    offset = 0
    while offset is not None:
        page = show(runs, *flags, "--max-chars", 1000, "--offset", offset)
        assert len(page) <= 1000
        offset = found[1] if (found := re.search(r"--offset (\d+)", page)) else None
        yield page


def test_following_the_offsets_gives_a_whole_turn_and_every_run(runs):
    parts = (re.search("observation: (.*)", page)[1] for page in pages(runs, "--id", "long", "--turn", 3))
    assert "".join(parts) == LONG
    assert len(set(re.findall(r"(?m)^(long|short\d+) ", "".join(pages(runs))))) == 61


@pytest.mark.parametrize("seed", mostly_slow(range(12)))
def test_no_outline_passes_its_budget(tmp_path, seed):
    generator = random.Random(seed)

    def text():
        return "".join(generator.choices("a \n\x1b雪\u0301\u202e", k=generator.choice([0, 30, 400, 9000])))

    steps = [call(text()[:300] or "t", text(), fails=True) for _ in range(generator.choice([0, 3, 150]))]
    item = item_of(user(text()), *steps, answer(text()), id="i" * generator.choice([1, 200]), complete=False)
    budget = generator.choice([1000, 1500, 8000])
    assert len(show(write(tmp_path, item), "--max-chars", budget)) <= budget
