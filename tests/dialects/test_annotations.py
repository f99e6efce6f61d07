"""OpenInference's lists of scores, in which Phoenix puts a download's annotations."""

import json

from otel_runtree import Score, convert
from otel_runtree.model.span import Link
from tests.builders import assistant, build, codes, llm, span, turns, user

REASON = "The answer names a price that no tool returned."


def entry(prefix, **fields):
    return {f"{prefix}.{key}": value for key, value in fields.items()}


def download(folder, on_root, on_call):
    times = {"start_time": "2026-07-24T18:30:44Z", "end_time": "2026-07-24T18:30:47Z"}
    said = {"input.value": "How much is the kettle?", "output.value": "It is nine euros."}
    rows = [
        {"name": name, "context": {"trace_id": "ab" * 16, "span_id": own}, "parent_id": parent, "span_kind": kind}
        | times
        | {"attributes": said | added}
        for name, own, parent, kind, added in [
            ("shop", "a" * 16, None, "CHAIN", on_root),
            ("chat", "b" * 16, "a" * 16, "LLM", on_call),
        ]
    ]
    (file := folder / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)), "utf-8")
    [item] = convert(file, file)
    return item


def test_a_download_has_the_annotations_of_its_spans_and_its_trace(tmp_path):
    on_root = entry("trace.annotations.0.annotation", name="helpful", label="no", annotator_kind="HUMAN")
    on_root |= entry("trace.annotations.1.annotation", name="helpful", label="no", annotator_kind="HUMAN")
    on_call = entry("annotations.0.annotation", name="grounded", score=0.25, explanation=REASON, annotator_kind="LLM")
    item, plain = download(tmp_path, on_root, on_call), download(tmp_path, {}, {})
    two_people = [Score(name="helpful", label="no", source="HUMAN")] * 2
    grounded = Score(name="grounded", value=0.25, comment=REASON, source="LLM", run_id="run-llm-1")
    assert sorted(item.scores, key=lambda score: score.name) == [grounded, *two_people]
    assert (turns(item), codes(item)) == (turns(plain), codes(plain))


def test_an_explanation_is_not_taken_for_what_a_call_said():
    item = build(llm(None, 1, 2, attributes=entry("annotations.0.annotation", name="fit", explanation=REASON)))
    assert (turns(item), [score.comment for score in item.scores]) == ([], [REASON])
    assert "unread_content" not in codes(item)


def test_an_evaluation_judges_the_span_that_it_links_to_and_an_annotation_its_own():
    top = span("shop", None, 0, 9)
    judged = llm(top, 1, 2, [user("How much?")], assistant("Nine euros."))
    scores = entry("evaluations.0.evaluation", name="fit", score=1) | entry("annotations.0.annotation", name="fair")
    judge = span("judge", top, 3, 4, scores, links=[Link(judged.trace_id, judged.span_id)])
    on_the_call = {score.name: score.run_id == "run-llm-1" for score in build(top, judged, judge).scores}
    assert on_the_call == {"fit": True, "fair": False}
