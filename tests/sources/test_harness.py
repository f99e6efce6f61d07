import pytest

from otel_runtree.sources.harness import codex_command_failed, split_preamble


@pytest.mark.parametrize(
    ("text", "typed"),
    [
        ("<ide_selection>a</ide_selection>\n<ide_opened_file>b</ide_opened_file> Fix it.", "Fix it."),
        ("# Files mentioned by the user:\n\n## a.py: a.py\n\n## My request for Codex:\nFix it.\n", "Fix it."),
        ('<teammate-message teammate_id="a">Done.</teammate-message>', ""),
        ("What does <teammate-message> mean?", "What does <teammate-message> mean?"),
        ("<session_context> is never closed.", "<session_context> is never closed."),
    ],
)
def test_only_what_the_harness_put_first_is_taken_off(text, typed):
    assert split_preamble(text)[1] == typed


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ("Exit code: -9\nOutput:\n", True),
        ("Process exited with code 10\nOutput:\n", True),
        ("Process exited with code 0\nOutput:\nExit code: 1", False),
        ("Exit code: 1", False),
    ],
)
def test_an_exit_code_counts_only_before_the_output(result, failed):
    assert codex_command_failed(result) is failed
