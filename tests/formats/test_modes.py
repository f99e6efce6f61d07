"""Every format of the failure modes must keep opening. The first has a rename, a merge and a deletion."""

from pathlib import Path

import pytest

from otel_runtree.model.modes import MODES_FILE, read_modes
from otel_runtree.model.questions import QuestionsError, load_questions
from tests.labels.stores import labels, rows

SAMPLE = Path(__file__).with_name("modes-1")


def test_version_1_opens_whole():
    assert [(mode.name, mode.definition, len(mode.notes)) for mode in read_modes(SAMPLE).modes] == [
        ("made_up_fact", "No tool gave the fact.", 1),
        ("rude", "The agent is rude.", 0),
    ]
    assert sorted(rows(labels(SAMPLE), "scheme", "value", "stale")) == [
        ("made_up_fact", "yes", False),
        ("note", "From nowhere.", False),
        ("rude", "no", False),
    ]


def test_a_later_version_is_refused_by_name(tmp_path):
    (tmp_path / MODES_FILE).parent.mkdir()
    (tmp_path / MODES_FILE).write_text('{"version": 2, "modes": {}}')
    with pytest.raises(QuestionsError, match="it has version 2, and this release reads 1"):
        load_questions(tmp_path)
