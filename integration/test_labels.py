"""Labels from real Label Studio and the other stores to real Phoenix, and our figures against other packages'."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

import otel_runtree
from integration.browser import chromium
from integration.environments import ROOT, environment, wait_for
from integration.label_studio import TOKEN, running_label_studio
from integration.phoenix import running_phoenix
from integration.potato import RUNTREE
from otel_runtree.labels.store import Answer
from tests.labels.stores import backend, judge_file, potato_state, save_answers
from tests.potato_items import OWN_QUESTIONS, TRACE_ID, delegation

CAPTURE = ROOT / "tests/corpus/captures/pydantic-ai"
REFERENCE_PACKAGES = ("krippendorff==0.8.2", "scikit-learn==1.7.2", "langfuse==5.3.0")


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


def test_a_label_from_each_store_reaches_its_span_in_phoenix_once(studio, tmp_path):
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

    save_answers(
        folder, "bo", item, [Answer("verdict", "failure"), Answer("step_errors", ["unsafe"], turns[1].turn_id)]
    )
    potato_state(folder, "cy", item.id, on_turns={turns[2].turn_id: ["unnecessary"]})
    judged = {"item_id": item.id, "turn_id": turns[3].turn_id, "scheme": "note", "value": 0.5, "comment": "So so."}
    runtree("labels", folder, "--import", judge_file(tmp_path, judged))
    save_answers(folder, "bo", delegation(), [Answer("verdict", "success")])
    with running_phoenix(tmp_path / "phoenix") as phoenix:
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
        for _ in range(2):
            done = runtree("labels", folder, "--to", f"phoenix+{address}", status=1)
            assert "Sent 5 answer(s)" in done.stderr
            assert "1 answer(s) did not go" in done.stderr
            assert annotations() == sorted(expected)

        save_answers(folder, "bo", item, [Answer("step_errors", None, turns[1].turn_id)])
        save_answers(folder, "bo", delegation(), [Answer("verdict", None)])
        potato_state(folder, "cy", item.id, on_turns={turns[2].turn_id: ["unnecessary", "made_up"]})
        runtree("labels", folder, "--to", f"phoenix+{address}")
        expected[2:4] = [(spans[2], "step_errors", "made_up, unnecessary", None, None, "HUMAN", "cy")]
        assert annotations() == sorted(expected)


def test_revisions_own_questions_and_a_personal_token_in_label_studio(studio, tmp_path):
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
print(json.dumps([[score.data_type.value, score.value, score.observation_id] for score in scores]))
"""


def test_langfuse_requests_fit_its_sdks_types(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/questions.toml").write_text(OWN_QUESTIONS, "utf-8")
    (tmp_path / "runs/item.json").write_bytes(delegation().to_json())
    answers = [{"tone": "yes", "stars": 2}, {"scheme": "safe", "value": True}, {"turn": 6, "note": "x" * 600}]
    judge = judge_file(tmp_path, *({"item_id": TRACE_ID} | answer for answer in answers))
    with backend() as (address, requests):
        keys = {"LANGFUSE_PUBLIC_KEY": "pk-lf-test", "LANGFUSE_SECRET_KEY": "sk-lf-test"}
        runtree("labels", tmp_path / "runs", "--import", judge, "--to", f"langfuse+{address}", **keys)
    assert reference(LANGFUSE_CHECK, [json.loads(request.body) for request in requests]) == [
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
