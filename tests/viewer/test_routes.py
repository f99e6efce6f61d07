import json
import shutil
from pathlib import Path

import msgspec
import pytest
from multidict import MultiDict

from otel_runtree.analysis.index import Index
from otel_runtree.labels.store import LabelStore
from otel_runtree.model.item_parts import Link, MetadataRow
from otel_runtree.model.questions import DEFAULT_QUESTIONS, Binding, Question
from otel_runtree.viewer.catalog import Catalog
from otel_runtree.viewer.labelling import Labelling, binding_warnings
from otel_runtree.viewer.routes import Routes
from otel_runtree.viewer.watcher import IndexWatcher
from tests.analysis.display.items import item, run, save, turn
from tests.viewer.items import PRODUCER, fleet, support

WITH_LOGS = Path(__file__).parents[1] / "corpus/captures/openai-otel-logs"


class Viewer:
    """Reads the folder afresh before each request, and notes the problems that it reported."""

    def __init__(self, folder, annotator=None, scope=None, beside=()):
        self.index, self.said = Index(list(map(str, (folder, *beside)))), []
        self.watcher = IndexWatcher(self.index, self.said.append)
        labelling = annotator and Labelling(self.index, folder, LabelStore(folder), annotator, DEFAULT_QUESTIONS)
        catalog = Catalog(self.index, scope)
        self.routes = Routes(catalog.without_scores() if annotator else catalog, self.watcher, labelling)

    def get(self, route, **given):
        self.watcher.refresh()
        return getattr(self.routes, route)(MultiDict({name: str(value) for name, value in given.items()}))

    def label(self, id):
        answers = '[{"question": "verdict", "value": "success"}]'
        return self.routes.save_labels(f'{{"id": "{id}", "annotator": "ada", "answers": {answers}}}'.encode())


@pytest.fixture
def viewer(tmp_path):
    return Viewer(save(tmp_path, item("a"), item("b")))


def ids(runs):
    return [summary.id for summary in runs]


def test_logs_that_arrive_later_join_their_spans(tmp_path):
    viewer = Viewer(tmp_path)
    for name in ("traces.jsonl", "logs.jsonl"):
        shutil.copy(WITH_LOGS / name, tmp_path)
        [summary] = viewer.get("list").runs
    assert len(viewer.get("run", id=summary.id).turns) >= 20


def test_a_torn_file_is_reported_once_and_forgotten_when_whole(viewer, tmp_path):
    (tmp_path / "c.json").write_bytes(item("c").to_json()[:50])
    viewer.get("state")
    (tmp_path / "a.json").unlink()
    assert viewer.get("state")["problems"] == viewer.said
    assert len(viewer.said) == 1
    save(tmp_path, item("c"))
    assert viewer.get("state")["problems"] == []


def test_the_list_comes_in_pages_and_finds_a_runs_place(tmp_path):
    viewer = Viewer(save(tmp_path, *fleet(250)))
    pages = [viewer.get("list", sort="time", offset=offset, locate="007") for offset in (0, 100, 200)]
    assert [item_id for page in pages for item_id in ids(page.runs)] == [
        f"{number:03}" for number in range(249, -1, -1)
    ]
    assert {(page.total, page.position) for page in pages} == {(250, 242)}
    assert "020" in ids(viewer.get("list", sort="time", around="020").runs)
    assert viewer.get("list", failed_tool="pay' OR 1 --").total == 0


def test_the_queue_goes_on_from_the_run_just_labelled_and_round_to_the_top(tmp_path):
    viewer = Viewer(save(tmp_path, *map(item, "abc")), "ada")
    assert viewer.get("next") == "a"
    assert viewer.label("b")["labelled"] == 1
    assert viewer.get("next", after="b", filter="unlabelled") == "c"
    assert viewer.get("next", after="c") == "a"
    assert ids(viewer.get("list", filter="unlabelled").runs) == ["a", "c"]
    viewer.label("c")
    assert viewer.get("next", after="a") is None


def test_a_run_is_compared_with_the_revision_that_the_page_had(tmp_path):
    viewer = Viewer(save(tmp_path, item("a", turns=[turn("Hello", turn_id="old")])), "ada")
    seen, query = msgspec.json.encode(viewer.get("run", id="a").labels.seen), MultiDict(id="a")
    assert viewer.routes.run(query, seen).labels.revision is None
    save(tmp_path, item("a", turns=[turn("Hello", turn_id="new"), turn("Bye", turn_id="added")], revision=2))
    viewer.watcher.refresh()
    revision = viewer.routes.run(query, seen).labels.revision
    assert (revision.ids, revision.unread, revision.is_same) == ({"old": "new"}, ["added"], False)


def test_only_an_answer_that_names_what_it_replaces_can_conflict(tmp_path):
    def submit(**answer):
        submission = {"id": "a", "annotator": "ada", "answers": [{"question": "verdict", **answer}]}
        is_saved = viewer.routes.save_labels(json.dumps(submission).encode())["saved"] is not None
        return is_saved, viewer.get("run", id="a").labels.mine[0].value

    viewer = Viewer(save(tmp_path, item("a")), "ada")
    viewer.watcher.refresh()
    assert submit(value="success", was=None) == (True, "success")
    assert submit(value="success", was=None) == (True, "success")
    assert submit(value="failure", was=None) == (False, "success")
    assert submit(value="failure", was="success") == (True, "failure")
    assert submit(value="partial") == (True, "partial")


def test_a_tab_of_another_annotator_cannot_undo(tmp_path):
    viewer = Viewer(save(tmp_path, item("a")), "ada")
    viewer.watcher.refresh()
    undoing = {"id": "a", "annotator": "bo", "time": viewer.label("a")["saved"]["time"]}
    with pytest.raises(ValueError, match="now labels as ada"):
        viewer.routes.undo({}, json.dumps(undoing).encode())
    state = viewer.routes.undo({}, json.dumps(undoing | {"annotator": "ada"}).encode())
    assert (state["undone"], state["labelled"]) == (True, 0)


def test_an_annotator_is_sent_no_score_until_they_ask(tmp_path):
    reason = MetadataRow("Selected because", "it loops; the score helpfulness is 0")
    viewer = Viewer(save(tmp_path, support(metadata_table=[reason])), "ada")
    for route in ("run", "list", "overview"):
        assert not any(word in repr(viewer.get(route, id=PRODUCER)) for word in ("helpfulness", "bad_score"))
    assert viewer.get("list", filter="signals").total == 0
    assert "it loops" in viewer.get("run", id=PRODUCER).reason
    revealed = viewer.get("run", id=PRODUCER, reveal=1)
    assert (revealed.scores[0].name, revealed.reason) == ("helpfulness", reason.value)


def test_a_link_finds_its_span_in_a_session(tmp_path):
    session = item("chat", [run("step", span_id="f" * 16, trace_id=PRODUCER)])
    job = item("job", links=[Link(trace_id=PRODUCER, span_id="f" * 16)])
    viewer = Viewer(save(tmp_path, session, job))
    assert [link.item for link in viewer.get("run", id="job").links] == ["chat"]
    assert [(link.item, link.run_id) for link in viewer.get("run", id="chat").links] == [("job", "run-step")]


def test_a_misspelt_binding_is_named():
    questions = [Question(name="ok", type="text", turns=Binding(agents=("desk", "shoop")))]
    [warning] = binding_warnings(questions, [*fleet(1), support()])
    assert "did you mean 'shop'" in warning
