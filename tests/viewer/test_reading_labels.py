"""Labels in the viewer's list, overview and open run, and the runs that the command narrows it to."""

import json

import pytest

from otel_runtree.labels.store import Answer
from otel_runtree.viewer import live_labels
from otel_runtree.viewer.scope import Scope
from tests.analysis.display.items import save
from tests.analysis.test_judge_rates import Study
from tests.labels.chats import judge
from tests.labels.stores import save_answers
from tests.viewer.labelled import chat, reviewed
from tests.viewer.test_routes import Viewer, ids

DIFFERS = "label('verdict') != judge('verdict', 'gpt')"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "runs").mkdir()
    return reviewed(tmp_path / "runs")


def listed(viewer, **query):
    given = {name: json.dumps(value) if isinstance(value, list) else value for name, value in query.items()}
    return "".join(ids(viewer.get("list", **given).runs))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"label": ["verdict", "failure"]}, "ac"),
        ({"label": ["faults", "unsafe"]}, "a"),
        ({"label": ["verdict", "x' OR 1 --"]}, ""),
        ({"noted": []}, "b"),
        ({"unanswered": ["verdict"]}, "de"),
        ({"unanswered": ["rude"]}, "abcde"),
        ({"judged": ["verdict", "failure", "gpt"]}, "abd"),
        ({"judged": ["verdict", "failure", "ann"]}, ""),
        ({"people_differ": ["verdict"]}, "c"),
        ({"judge_differs": ["verdict", None, "gpt"]}, "b"),
        ({"judge_differs": ["verdict", "failure", "gpt"]}, "b"),
        ({"judge_differs": ["verdict", "partial", "gpt"]}, ""),
        ({"judged": ["verdict", "failure", "gpt"], "unanswered": ["verdict"]}, "d"),
        ({"label": ["verdict", "failure"], "version": "v2"}, "c"),
        ({"label": ["verdict", "failure"], "q": "v1"}, "a"),
    ],
)
def test_a_filter_keeps_its_runs(folder, query, expected):
    assert listed(Viewer(folder), **query) == expected


@pytest.mark.parametrize("value", ["verdict", '["verdict"]', '["verdict", ["failure"]]', '["\\ud800", 1]'])
def test_a_filter_of_the_wrong_form_is_a_bad_request(folder, value):
    with pytest.raises(ValueError, match="filter that cannot be read: label"):
        listed(Viewer(folder), label=value)


def test_a_judge_is_compared_on_turns_by_its_whole_set_of_boxes(folder):
    for name, boxes in ("same", ["unsafe", "made_up"]), ("fewer", ["unsafe"]):
        judge(folder, name, {"item_id": "a", "turn_id": "t", "scheme": "faults", "value": boxes})
    assert [listed(Viewer(folder), judge_differs=["faults", None, name]) for name in ("same", "fewer")] == ["", "a"]


def test_the_choices_have_unanswered_questions_and_no_note(folder):
    choices = Viewer(folder).get("label_choices")
    assert {(given.question, given.judge): given.answers for given in choices.questions} == {
        ("verdict", None): [("failure", 2), ("success", 2)],
        ("verdict", "gpt"): [("failure", 3), ("success", 2)],
        ("faults", None): [("made_up", 1), ("unsafe", 1)],
        ("rude", None): [],
    }
    assert (choices.runs, choices.noted) == (5, 1)


def test_labels_are_loaded_only_when_needed_and_changed(tmp_path, monkeypatch):
    loads, load = [], live_labels.load_labels
    monkeypatch.setattr(live_labels, "load_labels", lambda index: loads.append(1) or load(index))
    viewer = Viewer(save(tmp_path, chat("a"), chat("b")))

    def loads_after(*routes):
        for route in routes:
            viewer.get(route, id="a")
        return len(loads)

    assert loads_after("state", "list", "run", "overview", "label_choices") == 0
    before = viewer.get("state")["version"]
    judge(tmp_path, "gpt", {"item_id": "a", "verdict": "failure"})
    assert viewer.get("state")["version"] != before
    assert loads_after("state", "list", "run") == 0
    assert loads_after("overview", "overview", "label_choices") == 1
    save(tmp_path, chat("a", "Something else", revision=2))
    assert loads_after("state", "list", "run") == 1
    assert (listed(viewer, judged=["verdict", "failure", "gpt"]), len(loads)) == ("", 2)


def test_a_store_that_is_deleted_takes_its_labels_along(folder):
    viewer = Viewer(folder)
    assert listed(viewer, noted=[]) == "b"
    (folder / ".labels/labels.log").unlink()
    assert (listed(viewer, noted=[]), viewer.get("overview").labels) == ("", None)


@pytest.mark.slow
def test_no_rate_is_corrected_over_runs_that_peoples_labels_chose(tmp_path):
    study = Study(tmp_path)
    study.label("-n", 120, "--controls", 1)

    def corrected(scope=None, **query):
        [rate] = Viewer(study.runs, scope=scope, beside=[study.review]).get("overview", **query).labels.rates
        assert rate.labels_needed in (0, None)
        return rate.corrected and rate.corrected.value

    assert corrected() == study.rate()["corrected"]["value"]
    assert corrected(version="A") == study.rate("--where", "version = 'A'")["corrected"]["value"]
    assert corrected(label='["verdict", "success"]') is None
    assert corrected(judge_differs='["verdict", null, "gpt"]') is None
    assert corrected(Scope(where="label('verdict') = 'success'")) is None


def test_the_open_run_has_everyones_labels_unless_one_is_labelling(folder):
    shown = Viewer(folder).get("run", id="b").given_labels
    assert {(label.annotator, label.value, label.comment) for label in shown} == {
        ("ann", "success", None),
        ("ann", "Slow but right", None),
        ("gpt", "failure", "Reason for b"),
    }
    labelling = Viewer(folder, annotator="ada")
    assert not any(word in repr(labelling.get(route, id="b")) for route in ("run", "list") for word in ("gpt", "Slow"))


def test_the_queue_goes_on_from_a_run_that_its_label_took_out_of_the_list(folder):
    viewer = Viewer(save(folder, chat("f")), annotator="ada")
    assert viewer.get("next", unanswered='["verdict"]') == "d"
    viewer.label("e")
    assert viewer.get("next", unanswered='["verdict"]', after="e") == "f"
    assert viewer.get("next", unanswered='["rude"]', after="d") == "e"
    assert viewer.get("next", judged='["verdict", "success", "gpt"]', after="d") == "c"


def test_the_scope_holds_for_the_list_the_figures_and_the_queue_as_labels_change(folder):
    viewer = Viewer(folder, annotator="ada", scope=Scope(where=DIFFERS))
    assert (listed(viewer, where="1"), viewer.get("overview").whole.runs, viewer.get("next")) == ("b", 1, "b")
    viewer.label("e")
    assert viewer.label("d")["labelled"] == 1
    assert (listed(viewer), viewer.get("state")["runs"]) == ("bd", 2)
    save_answers(folder, "ada", chat("d"), [Answer("verdict", "failure")])
    assert listed(viewer) == "b"


def test_ids_are_followed_as_runs_come_and_go(folder):
    viewer = Viewer(folder, scope=Scope(ids=["a", "b"]))
    assert listed(viewer) == "ab"
    (folder / "a.json").unlink()
    assert listed(viewer) == "b"
    save(folder, chat("a2"))
    assert listed(viewer) == "a2b"


def test_a_condition_that_fails_on_a_later_run_is_a_problem_on_the_page(tmp_path):
    viewer = Viewer(save(tmp_path, chat("a", version="1")), scope=Scope(where="json(version)"))
    assert listed(viewer) == "a"
    save(tmp_path, chat("b", version="{"))
    [problem] = viewer.get("state")["problems"]
    assert problem.startswith("cannot use --where")
