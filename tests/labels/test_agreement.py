"""`integration/test_labels.py` compares the coefficients with other packages' on random tables."""

import pytest

from otel_runtree.labels.agreement import cohen_kappa, krippendorff_alpha
from otel_runtree.labels.store import Answer
from otel_runtree.model.questions import DEFAULT_QUESTIONS
from tests.labels.stores import judge_file, labels, potato_state, rows, save_answers
from tests.potato_items import ASK, TRACE_ID, delegation

CALL = f"{ASK}:call0"


def in_viewer(folder, name, *answers, finish=True, item=None):
    save_answers(folder, name, item or delegation(), answers, DEFAULT_QUESTIONS, finish)


def compared(folder, scheme, *columns):
    result = labels(folder, "--agreement")
    return [row[1:] for row in rows(result, "scheme", *columns) if row[0] == scheme]


def test_the_coefficients_of_small_tables_worked_by_hand():
    pairs = [("a", "a"), ("a", "a"), ("a", "b"), ("b", "b")]
    assert cohen_kappa(pairs, is_numeric=False) == pytest.approx(0.5)
    assert krippendorff_alpha([*pairs, ("b",)], is_numeric=False) == pytest.approx(1 - 2 * 7 / 30)
    assert krippendorff_alpha([(1, 2), (3, 3)], is_numeric=True) == pytest.approx(1 - 2 * 3 / 22)
    assert cohen_kappa([("a", "a")], is_numeric=False) is krippendorff_alpha([], is_numeric=True) is None


def test_three_stores_are_compared_on_one_run(folder):
    in_viewer(folder, "ann", Answer("verdict", "success"))
    potato_state(folder, "bo", f"webhook_{TRACE_ID}-r2", "failure")
    labels(folder, "--import", judge_file(folder.parent, {"id": TRACE_ID, "verdict": "success"}))
    votes = {"ann": "success", "bo": "failure", "judge": "success"}
    assert compared(folder, "verdict", "kind", "value", "votes")[-1] == ("disagreement", "success", votes)
    assert "ann: success; bo: failure; judge: success  (majority: success)" in labels(folder, "--agreement").stderr


def test_an_unticked_turn_is_a_no_only_for_those_who_finished_the_item(folder):
    in_viewer(folder, "ann", Answer("verdict", "success"), Answer("step_errors", ["unsafe"], CALL))
    in_viewer(folder, "finished", Answer("verdict", "success"))
    in_viewer(folder, "midway", Answer("verdict", "success"), finish=False)
    in_viewer(folder, "elsewhere", Answer("verdict", "success"), item=delegation(id="other"))
    potato_state(folder, "potato", TRACE_ID, "success")
    potato_state(folder, "no verdict", TRACE_ID, on_turns={})
    labels(folder, "--import", judge_file(folder.parent, {"id": TRACE_ID, "verdict": "success"}))
    found = compared(folder, "step_errors", "kind", "units", "agreed", "value", "votes", "turn")
    assert found[0][:3] == ("alpha", 3, 2)
    assert found[-1] == ("disagreement", None, None, [], {"ann": ["unsafe"], "finished": [], "potato": []}, 4)


def test_a_turn_that_arrived_after_someone_finished_is_missing_for_them(folder):
    in_viewer(
        folder, "early", Answer("verdict", "success"), item=delegation(conversation=delegation().conversation[:4])
    )
    in_viewer(folder, "late", Answer("verdict", "failure"), Answer("step_errors", ["unsafe"], CALL))
    assert compared(folder, "step_errors", "kind", "units") == [("alpha", 2), ("kappa", 2)]
    # The early verdict was on a shorter run, so it is stale.
    assert compared(folder, "verdict", "kind", "units") == [("alpha", 0)]
