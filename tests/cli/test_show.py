import json
import os
import re
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from otel_runtree.cli import main
from otel_runtree.model.item_parts import ItemWarning
from tests.analysis.display.items import MARKUP, deep, item, run, save, team, turn, wide, with_everywhere
from tests.aside_items import with_asides

CAPTURES = Path(__file__).parent.parent / "corpus/captures"
SHOW = [sys.executable, "-m", "otel_runtree", "show"]
COLOUR = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None, "COLUMNS": "60"}


def show(*arguments, **options):
    return CliRunner().invoke(main, ["show", *map(str, arguments)], catch_exceptions=False, **options)


def test_the_tree_comes_first_and_then_warnings_and_turns(tmp_path):
    warning = ItemWarning(code="turn_cut", run_id="run-look", message="A turn was cut.")
    assert show(save(tmp_path, team(warnings=[warning], complete=False))).output.splitlines() == [
        "Task team",
        "team · 2026-01-01T10:00:00.000Z · incomplete",
        "",
        "                      time       tokens     cost  turns",
        "✓ lead        agent  8.0 s  5,410 → 256  $0.0019    1-6",
        "├─ ✓ scout    agent  2.0 s                          2-3",
        "│  └─ ✓ look  tool   30 ms                            3",
        "└─ ✓ clerk    agent  4.0 s                          4-5",
        "   └─ ✗ book  tool                                    5",
        "",
        "! turn_cut (run-look): A turn was cut.",
        "",
        "1  Agent  user         Plan it",
        "2  scout  thought      I will look",
        "3  scout  observation  Sunny",
        "4  clerk  thought      I will book",
        "5  clerk  error        sold out",
        "6  lead   answer       All done",
    ]


def test_spans_are_converted_on_the_way_with_the_settings_given():
    spans = (CAPTURES / "pydantic-ai/traces.jsonl").read_bytes()
    output = show("-", "--detail", "agents", "--no-turns", input=spans).output
    assert "5,410 → 256" in output
    assert " llm " not in output
    assert "thought" not in output


def test_a_hand_written_item_needs_only_potatos_keys(tmp_path):
    node = {"id": "a", "parent_id": None, "name": "helper", "run_type": "chain", "status": None, "turn_range": None}
    written = {
        "id": "x",
        "task_description": "Hi",
        "conversation": [{"speaker": "Ann", "text": "Hello"}],
        "run_tree": [node],
    }
    output = show("-", input=json.dumps(written)).output
    assert "○ helper" in output
    assert re.search("1  Ann .* Hello", output)


def test_a_hand_written_tree_with_a_cycle_and_an_orphan_shows_every_run(tmp_path):
    tangled = item(runs=[run("a", "b"), run("b", "a"), run("c", "gone"), run("d", "d")])
    assert sorted(re.findall(r"✓ ([a-d]) ", show(save(tmp_path, tangled)).output)) == ["a", "b", "c", "d"]


def test_a_terminal_gets_colour_and_wrapped_turns(tmp_path):
    output = show(save(tmp_path, team(), item(turns=[turn("word " * 30)])), env=COLOUR).output
    assert "\x1b[1;31m✗" in output
    assert max(len(line) for line in re.sub(r"\x1b\[[\d;]*m", "", output).splitlines()) <= 60


def test_markup_and_control_characters_stay_text(tmp_path):
    controls = "\x1b]0;title\x07\x1b[2J\r\x9b\u202e"
    output = show(save(tmp_path, with_everywhere(f"{controls} {MARKUP}"))).output
    assert MARKUP in output
    assert "\\x1b]0;title\\x07" in output
    assert not set(output) & set("\x1b\x07\r\x9b\u202e")


def test_a_chain_five_thousand_deep_stays_narrow(tmp_path):
    lines = show(save(tmp_path, deep(5000))).output.splitlines()
    assert any("] ✓ d4999" in line for line in lines)
    assert max(len(line) for line in lines if "✓" in line) < 100


def test_what_cannot_be_read_is_named_and_the_rest_is_shown(tmp_path):
    result = show(save(tmp_path, team()), tmp_path / "gone.json")
    assert result.exit_code == 1
    assert "gone.json: No such file" in result.output
    assert "All done" in result.output


def test_an_empty_folder_says_so(tmp_path):
    assert "found no agent run" in show(tmp_path).output


def test_a_closed_pipe_ends_quietly(tmp_path):
    with subprocess.Popen([*SHOW, save(tmp_path, wide(5000))], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as shown:
        assert shown.stdout.readline() == b"Task wide\n"
        shown.stdout.close()
        assert shown.stderr.read() == b""


def test_an_ascii_terminal_is_no_error(tmp_path):
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"All done" in subprocess.check_output([*SHOW, save(tmp_path, team())], env=ascii_only)


def test_asides_and_what_the_application_wrote_are_marked(tmp_path):
    lines = [" ".join(line.split()) for line in show(save(tmp_path, with_asides())).output.splitlines()]
    assert "├─ ✓ guard agent 100 → 10 3-5 aside" in lines
    assert {"12 desk summary So far: [shown above]", "17 desk answer (aside) Late parcel"} <= set(lines)
