"""Whatever reads a run does work in proportion to its size. The work is counted in executed lines, and not timed."""

import sys
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

import otel_runtree
from otel_runtree.analysis.exports.preferences import PairWriter
from otel_runtree.analysis.judge.prompt import Prompt
from otel_runtree.cli import main
from otel_runtree.model.questions import note_question
from tests.analysis.large_runs import with_many_agents, with_many_tools, with_many_turns
from tests.analysis.made_items import write

PACKAGE = str(Path(otel_runtree.__file__).parent)


def lines_by_function(work):
    lines, earlier = Counter(), sys.gettrace()

    def count(frame, event, argument):
        if frame.f_code.co_filename.startswith(PACKAGE):
            lines[frame.f_code] += 1
            return count
        return None

    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return lines


def read_in_every_way(folder, first, second):
    a, b = write(folder / "a", first), write(folder / "b", second)
    commands = [["export", a, "--format", form] for form in ("openai-chat", "trl", "atif", "cases")]
    commands += [["export", a, "--format", "csv", "--out", f"{folder}/tables"], ["show", a]]
    commands += [["view", a, "--out", f"{folder}/page.html"], ["diff", a, b, "--out", f"{folder}/diff.html"]]
    for command in commands:
        assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    assert PairWriter(Counter()).pair([first], [second])
    assert Prompt(note_question([]), 2000).request(first)


@pytest.mark.slow
@pytest.mark.parametrize("large_run", [with_many_agents, with_many_turns, with_many_tools])
def test_ten_times_the_run_is_ten_times_the_work_in_every_function(tmp_path, large_run):
    def work(count):
        (folder := tmp_path / str(count)).mkdir()
        runs = large_run(count), large_run(count, "Over.", id="b")
        return lines_by_function(lambda: read_in_every_way(folder, *runs))

    small, large = work(10), work(100)
    assert large.total() > small.total()
    # A branch that only the larger run takes may add a few lines for each of its parts.
    assert {code.co_qualname: lines for code, lines in large.items() if lines > 12 * small[code] + 2000} == {}
