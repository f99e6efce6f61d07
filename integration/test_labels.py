"""Labels from real Label Studio and the other stores to real Phoenix, and our figures against other packages'."""

import json
import os
import random
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import urllib3
from msgspec.structs import replace

import otel_runtree
from integration.browser import chromium
from integration.environments import ROOT, environment, wait_for
from integration.label_studio import TOKEN, running_label_studio
from integration.phoenix import running_phoenix
from integration.potato import RUNTREE
from otel_runtree.labels.store import Answer
from otel_runtree.labels.targets.sending import open_backend
from otel_runtree.model.settings import resolve
from otel_runtree.sinks.settings import SinkSettings
from tests.labels.stores import backend, judge_file, potato_state, save_answers
from tests.potato_items import OWN_QUESTIONS, TRACE_ID, delegation

CAPTURE = ROOT / "tests/corpus/captures/pydantic-ai"
REFERENCE_PACKAGES = ("krippendorff==0.8.2", "scikit-learn==1.7.2", "langfuse==5.3.0")


@pytest.fixture(scope="module")
def phoenix(tmp_path_factory):
    with running_phoenix(tmp_path_factory.mktemp("phoenix")) as running:
        yield running


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    with running_label_studio(tmp_path_factory.mktemp("label-studio")) as running:
        yield running


def runtree(*arguments, status=0, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "PHOENIX_"))}
    env = inherited | {"OTEL_RUNTREE_LABEL_STUDIO_TOKEN": TOKEN} | variables
    done = subprocess.run([*RUNTREE, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def rows(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def reference(program, given):
    """What a program that uses the reference packages prints for this input."""
    python = environment("label-references", *REFERENCE_PACKAGES) / "python"
    done = subprocess.run([python, "-c", program], input=json.dumps(given), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def label_in_browser(studio, task, turn):
    with chromium() as browser:
        page = studio.page(browser, task)
        page.get_by_text("made_up", exact=True).click()
        page.get_by_test_id(f"phrase:{turn}").get_by_label("Label whole utterance").click()
        page.locator("input[name=partial]").check()
        with page.expect_response(lambda reply: "/annotations" in reply.url and reply.request.method == "POST"):
            page.get_by_test_id("bottombar-submit-button").click()


def same_from_both_exports(studio, project, item, scratch, *flags):
    """The labels in the project's JSON-MIN export, which must be those in its JSON export."""
    found = []
    for kind in ("JSON", "JSON_MIN"):
        (folder := scratch / kind).mkdir(parents=True)
        (folder / "item.json").write_bytes(item.to_json())
        export = studio.call("GET", f"/api/projects/{project}/export?exportType={kind}&download_all_tasks=true")
        (scratch / "export.json").write_text(json.dumps(export))
        imported = rows(runtree("labels", folder, "--import", scratch / "export.json", *flags))
        found.append(sorted((row | {"time": None} for row in imported), key=str))
    assert found[0] == found[1]
    return found[1]


def test_a_label_from_each_store_reaches_its_span_in_phoenix_once(studio, phoenix, tmp_path):
    folder, target = tmp_path / "runs", f"label-studio+{studio.url}"
    for _ in range(2):
        runtree("convert", CAPTURE, "--to", folder, "--to", target)
    [item], [task] = otel_runtree.convert(folder), studio.tasks("Agent runs")
    calls = [number for number, turn in enumerate(item.conversation) if turn.step_type == "action"][:4]
    turns = [item.conversation[number] for number in calls]
    spans = [next(run.span_id for run in item.run_tree if run.id == turn.run_id) for turn in turns]
    assert len(set(spans)) == 4
    label_in_browser(studio, task, calls[0])

    # The revision moves every turn down by one.
    late = replace(item.conversation[0], turn_id="0" * 16 + ":system", text="Late instructions.")
    item = replace(item, revision=2, conversation=[late, *item.conversation])
    (folder / f"{item.id}.json").write_bytes(item.to_json())
    runtree("convert", folder, "--to", target)
    assert len(studio.tasks("Agent runs")) == 2
    on_run, on_turn = sorted(rows(runtree("labels", folder, "--import", target)), key=lambda row: row["level"])
    assert (on_run["annotator"], on_run["value"], on_run["store"]) == ("ann@example.com", "partial", "label-studio")
    assert (on_turn["turn_id"], on_turn["turn"], on_turn["text"]) == (turns[0].turn_id, calls[0] + 1, turns[0].text)
    assert (on_run["stale"], on_turn["stale"]) == (True, False)
    assert len(same_from_both_exports(studio, task["project"], item, tmp_path / "exports")) == 2

    save_answers(
        folder, "bo", item, [Answer("verdict", "failure"), Answer("step_errors", ["unsafe"], turns[1].turn_id)]
    )
    potato_state(folder, "cy", item.id, on_turns={turns[2].turn_id: ["unnecessary"]})
    judged = {"item_id": item.id, "turn_id": turns[3].turn_id, "scheme": "note", "value": 0.5, "comment": "So so."}
    runtree("labels", folder, "--import", judge_file(tmp_path, judged))
    save_answers(folder, "bo", delegation(), [Answer("verdict", "success")])
    address = f"http://127.0.0.1:{phoenix.http_port}"
    runtree("convert", CAPTURE, "--to", f"otlp+{address}")
    wait_for(lambda: phoenix.stored_spans() >= len(item.run_tree), "the spans")

    def annotations():
        columns = "span_id, a.name, label, score, explanation, annotator_kind, a.metadata ->> 'annotator'"
        return sorted(phoenix.query(f"SELECT {columns} FROM span_annotations a JOIN spans s ON s.id = span_rowid"))

    expected = [
        (item.run_tree[0].span_id, "verdict", "failure", None, None, "HUMAN", "bo"),
        (spans[0], "step_errors", "made_up", None, None, "HUMAN", "ann@example.com"),
        (spans[1], "step_errors", "unsafe", None, None, "HUMAN", "bo"),
        (spans[2], "step_errors", "unnecessary", None, None, "HUMAN", "cy"),
        (spans[3], "note_label", None, 0.5, "So so.", "LLM", "judge"),
    ]
    for flags, count in [([], 5), ([], 0), (["--resend"], 5)]:
        done = runtree("labels", folder, "--to", f"phoenix+{address}", *flags, status=1)
        assert f"Sent {count} answers" in done.stderr
        assert "1 answer did not go" in done.stderr
        assert annotations() == sorted(expected)

    save_answers(folder, "bo", item, [Answer("step_errors", None, turns[1].turn_id)])
    save_answers(folder, "bo", delegation(), [Answer("verdict", None)])
    potato_state(folder, "cy", item.id, on_turns={turns[2].turn_id: ["unnecessary", "made_up"]})
    runtree("labels", folder, "--to", f"phoenix+{address}")
    expected[2:4] = [(spans[2], "step_errors", "made_up, unnecessary", None, None, "HUMAN", "cy")]
    assert annotations() == sorted(expected)


def test_labels_reach_and_leave_a_span_with_a_uuid_in_a_project_of_an_experiment(phoenix, tmp_path):
    def call(method, path, body=None):
        reply = urllib3.request(method, address + path, json=body, timeout=60)
        assert reply.status < 300, reply.data
        return json.loads(reply.data or b"null")

    def stored():
        joined = "span_annotations JOIN spans s ON s.id = span_rowid"
        return phoenix.query(f"SELECT label FROM {joined} WHERE span_id = ?", ids["span_id"])

    address, folder = f"http://127.0.0.1:{phoenix.http_port}", tmp_path / "runs"
    examples = {"action": "create", "name": "questions", "inputs": [{"question": "In stock?"}]}
    dataset = call("POST", "/v1/datasets/upload?sync=true", examples)["data"]["dataset_id"]
    project = call("POST", f"/v1/datasets/{dataset}/experiments", {})["data"]["project_name"]
    assert project not in [listed["name"] for listed in call("GET", "/v1/projects")["data"]]
    ids = {"trace_id": "0b7e5c1a-92d4-4f6b-8a31-5e2c7d9f0a14", "span_id": "6f1d2e3c-4b5a-4c79-9e80-1a2b3c4d5e6f"}
    span = {"name": "shop", "context": ids, "span_kind": "AGENT", "status_code": "OK"}
    span |= {"start_time": "2026-09-21T10:00:00Z", "end_time": "2026-09-21T10:00:02Z"}
    span |= {"attributes": {"input.value": "In stock?", "output.value": "Yes."}}
    call("POST", f"/v1/projects/{project}/spans", {"data": [span]})
    page = wait_for(lambda: call("GET", f"/v1/projects/{project}/spans")["data"], "the span")
    (tmp_path / "spans.json").write_text(json.dumps(page))
    runtree("convert", tmp_path / "spans.json", "--to", folder)
    [item] = otel_runtree.convert(folder)
    for verdict in ("success", "failure", None):
        save_answers(folder, "bo", item, [Answer("verdict", verdict)])
        runtree("labels", folder, "--to", f"phoenix+{address}")
        assert stored() == ([(verdict,)] if verdict else [])

    # A project that goes between the listing and a deletion is no reason to stop.
    doomed = call("POST", "/v1/projects", {"name": "short-lived"})["data"]["id"]
    with closing(open_backend(f"phoenix+{address}", resolve(SinkSettings, {}))) as target:
        target.delete("0" * 32)
        call("DELETE", f"/v1/projects/{doomed}")
        target.delete("0" * 32)


def test_revisions_own_questions_and_a_personal_token_in_label_studio(studio, tmp_path, tmp_path_factory):
    (tmp_path / "questions.toml").write_text(OWN_QUESTIONS, "utf-8")
    target, path = f"label-studio+{studio.url}?project=Own", tmp_path / "item.json"
    token = studio.call("POST", "/api/token/")["token"]

    def send(item):
        path.write_bytes(item.to_json())
        flags = ["--label-studio-questions", tmp_path / "questions.toml", "--label-studio-token", token]
        runtree("convert", path, "--to", target, *flags)
        return [(task["id"], task["data"]["revision"]) for task in studio.tasks("Own")]

    whole = delegation().conversation
    [(first, _)] = send(delegation(conversation=whole[1:5]))
    assert send(delegation(conversation=whole[1:5], revision=2)) == [(first, 1)]
    [(longer, _)] = send(delegation(conversation=whole[1:], revision=2))
    [(second, _)] = send(delegation(revision=3))
    assert len({first, longer, second}) == 3
    assert send(delegation(conversation=whole[1:], revision=2)) == [(second, 3)]

    path.write_bytes(delegation(revision=3).to_json())
    result = [{"from_name": "stars", "to_name": "_turns", "type": "choices", "value": {"choices": ["2"]}}]
    annotation = studio.call("POST", f"/api/tasks/{second}/annotations/", {"result": result})
    assert [(row["item_id"], row["value"]) for row in rows(runtree("labels", tmp_path, "--import", target))] == [
        (TRACE_ID, 2)
    ]
    for turn, text in [(6, "Curt."), (2, "Fine.")]:
        region, place = {"id": f"r{turn}", "to_name": "_turns"}, {"start": str(turn), "end": str(turn), "endOffset": 3}
        result += [
            region | {"from_name": "_note", "type": "paragraphlabels", "value": place | {"paragraphlabels": ["note"]}},
            region | {"from_name": "note", "type": "textarea", "value": place | {"text": [text]}},
        ]
    studio.call("PATCH", f"/api/annotations/{annotation['id']}/", {"result": result})
    flags = ["--questions", tmp_path / "questions.toml"]
    found = same_from_both_exports(studio, annotation["project"], delegation(), tmp_path_factory.mktemp("both"), *flags)
    assert {(row["turn"], row["value"]) for row in found} == {(None, 2), (6, "Curt."), (2, "Fine.")}
    studio.call("DELETE", f"/api/annotations/{annotation['id']}/")
    assert rows(runtree("labels", tmp_path, "--import", target)) == []
    refused = runtree("labels", tmp_path, "--import", target, status=1, OTEL_RUNTREE_LABEL_STUDIO_TOKEN="wrong-secret")
    assert "OTEL_RUNTREE_LABEL_STUDIO_TOKEN" in refused.stderr
    assert "wrong-secret" not in refused.stderr


LANGFUSE_CHECK = """
import json, sys
from langfuse.api.core.pydantic_utilities import parse_obj_as
from langfuse.api.scores import CreateScoreRequest
scores = [parse_obj_as(CreateScoreRequest, body) for body in json.load(sys.stdin)]
assert not any(score.model_extra for score in scores)
assert all(score.id and score.timestamp.tzinfo and score.trace_id for score in scores)
assert {score.environment for score in scores} == {"production"}
print(json.dumps([[score.data_type.value, score.value, score.observation_id] for score in scores]))
"""


def test_langfuse_requests_fit_its_sdks_types(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/questions.toml").write_text(OWN_QUESTIONS, "utf-8")
    (tmp_path / "runs/item.json").write_bytes(delegation(environment="production").to_json())
    answers = [{"tone": "yes", "stars": 2}, {"scheme": "safe", "value": True}, {"turn": 6, "note": "x" * 600}]
    judge = judge_file(tmp_path, *({"item_id": TRACE_ID} | answer for answer in answers))
    with backend() as (address, requests):
        keys = {"LANGFUSE_PUBLIC_KEY": "pk-lf-test", "LANGFUSE_SECRET_KEY": "sk-lf-test"}
        runtree("labels", tmp_path / "runs", "--import", judge, "--to", f"langfuse+{address}", **keys)
    assert reference(LANGFUSE_CHECK, [json.loads(request.body) for request in requests[1:]]) == [
        ["CATEGORICAL", "yes", None],
        ["NUMERIC", 2, None],
        ["BOOLEAN", 1, None],
        ["TEXT", "x" * 500, "f" * 16],
    ]


COEFFICIENTS = """
import itertools, json, sys
import krippendorff, numpy
from sklearn.metrics import cohen_kappa_score
found = {}
for name, (is_scale, table) in json.load(sys.stdin).items():
    table = numpy.array(table, dtype=float)
    found[name] = krippendorff.alpha(table, level_of_measurement="interval" if is_scale else "nominal")
    for a, b in itertools.combinations(range(len(table)), 2):
        both = table[[a, b]][:, ~numpy.isnan(table[[a, b]]).any(axis=0)].astype(int)
        weights = "quadratic" if is_scale else None
        found[f"{name} {a} {b}"] = cohen_kappa_score(*both, labels=range(9), weights=weights)
print(json.dumps(found))
"""


def test_alpha_and_kappa_equal_those_of_the_reference_packages(tmp_path: Path):
    chance, units, tables, lines = random.Random(15), 60, {}, []
    for number in range(100):
        is_scale, size, gaps, noise = number % 2 == 0, chance.randint(2, 9), chance.uniform(0, 0.5), chance.random()
        truth = [chance.randrange(size) for _ in range(units)]
        table = [
            [
                None if chance.random() < gaps else chance.randrange(size) if chance.random() < noise else answer
                for answer in truth
            ]
            for _ in range(chance.randint(2, 5))
        ]
        tables[f"q{number}"] = is_scale, table
        lines += [
            {
                "annotator": str(who),
                "id": f"run{unit}",
                "scheme": f"q{number}",
                "value": answer if is_scale else f"v{answer}",
            }
            for who, answers in enumerate(table)
            for unit, answer in enumerate(answers)
            if answer is not None
        ]
    (folder := tmp_path / "runs").mkdir()
    (folder / "runs.jsonl").write_bytes(b"\n".join(delegation(id=f"run{unit}").to_json() for unit in range(units)))
    ours = {
        " ".join([row["scheme"], *(row["annotators"] if row["kind"] == "kappa" else ())]): row["value"]
        for row in rows(runtree("labels", folder, "--import", judge_file(tmp_path, *lines), "--agreement"))
        if row["kind"] in ("alpha", "kappa")
    }
    assert len(ours) > 500
    assert ours == pytest.approx(reference(COEFFICIENTS, tables), abs=1e-12)
