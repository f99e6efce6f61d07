import json

import pytest
from click.testing import CliRunner

import otel_runtree
from otel_runtree.cli import main
from otel_runtree.otlp.otlp_json import encode_traces
from tests.builders import CORPUS, agent, assistant, call, llm, recorded, result, span, tool, user
from tests.slow import mostly_slow

RECORDINGS = sorted(about.parent for about in CORPUS.glob("*/*/about.json"))
SECRET = "sk-ant-api03-" + "Zq9x" * 12


def explain(*arguments):
    done = CliRunner().invoke(main, ["explain", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def explanations(*arguments):
    return [json.loads(line) for line in explain("--json", *arguments).splitlines()]


def saved(folder, *spans):
    (folder / "trace.json").write_bytes(encode_traces(spans))
    return folder / "trace.json"


@pytest.mark.parametrize("recording", mostly_slow(RECORDINGS), ids=lambda path: path.name)
def test_every_span_message_turn_and_token_is_accounted_for(recording):
    # A transcript would take the place of its session's spans, so it is read only where there are none.
    files = sorted(file for file in recording.glob("*.jsonl") if not file.name.startswith("rollout"))
    files = files or sorted(recording.rglob("*.jsonl"))
    explained, items = explanations(*files), {item.id: item for item in otel_runtree.convert(*files)}
    sent = {record.span_id for trace in recorded(recording) for record in trace if hasattr(record, "parent_id")}
    assert sent <= {report["span_id"] for trace in explained for report in trace["spans"]}
    assert {trace["id"] for trace in explained if "skipped" not in trace} == items.keys()
    for trace in (trace for trace in explained if "skipped" not in trace):
        item, spans = items[trace["id"]], trace["spans"]
        assert sorted(report["run_id"] for report in spans if report["fate"] == "run") == sorted(
            run.id for run in item.run_tree
        )
        assert sorted(n for report in spans for n in report.get("turns", ())) == list(
            range(1, len(item.conversation) + 1)
        )
        for report in spans:
            actions = {
                decision["action"] for decision in report.get("decisions", ()) if decision["rule"] in trace["rules"]
            }
            assert report["fate"] == "run" or report["fate"] in actions
            assert all("turn" in message or message["rule"] in trace["rules"] for message in report.get("messages", ()))
        counted = sum(report.get("usage_counted", {}).get("input_tokens", 0) for report in spans)
        assert counted == (item.usage.input_tokens if item.usage else 0)


def doubled_loop(question="Is it raining?"):
    top, said = agent("helper", None, 0, 100, {"acme.note": question}), assistant(call("look", "c1", q=question))
    outer = llm(top, 1, 9, [user(question)], said, scope="framework")
    inner = llm(outer, 2, 8, usage=(12, 2), name="sdk.chat", scope="sdk")
    last = llm(top, 20, 30, [user(question), said, result("c1", "Rain")], assistant("Yes"))
    return top, outer, inner, tool("look", top, 10, 15, "c1", "Rain"), span(question, top, 40, 41), last


def test_the_text_names_each_fate_and_its_rule(tmp_path):
    spans = doubled_loop()
    text = explain(saved(tmp_path, *spans))
    for line in (
        "→ merged into run-llm-1",
        f"merged into {spans[1].span_id} (nested)",
        "usage: 12 in, 2 out, not counted again (nested)",
        'input (user): "Is it raining?" → turn 1',
        'input (user): "Is it raining?" → not shown (replayed_history), see turn 1',
        "left out of the run tree (empty_step)",
        "unread: acme.note",
        "nested: one span wraps the other",
    ):
        assert line in text


@pytest.mark.parametrize("output", [(), ("--json",)])
def test_redaction_and_no_content_cover_the_explanation(tmp_path, output):
    file = saved(tmp_path, *doubled_loop(f"Please would you mail ada@example.com the key {SECRET}"))
    assert "ada@" in explain(file, *output)
    assert "Zq9x" not in explain(file, *output)
    assert "ada@" not in explain(file, "--redact-emails", *output)
    assert "mail" not in explain(file, "--no-content", "--sample-rate", "0", *output)


def test_a_traces_text_cannot_drive_the_terminal(tmp_path):
    assert "\x1b" not in explain(saved(tmp_path, *doubled_loop("\x1b[2J\x1b]0;title\x07")))


def test_a_trace_with_no_item_says_why(tmp_path):
    assert "No item: the trace has no agent" in explain(saved(tmp_path, span("GET /", None, 0, 1)))
    (sampled,) = explanations(saved(tmp_path, *doubled_loop()), "--sample-rate", "0")
    assert (sampled["skipped"], sampled["spans"][0]["run_id"]) == ("sampled_out", "run-helper")


def test_an_item_is_named_as_having_no_spans(tmp_path):
    (item,) = otel_runtree.convert(saved(tmp_path, *doubled_loop()))
    (tmp_path / "item.json").write_bytes(item.to_json())
    assert "an item already" in explain(tmp_path / "item.json")


@pytest.mark.parametrize("detail", ["agents", "spans"])
def test_sessions_and_every_detail_can_be_explained(detail):
    files = (CORPUS / "situations/langgraph-chat-openinference").glob("*.jsonl")
    (session,) = explanations(*files, "--by", "session", "--detail", detail)
    messages = [message for span in session["spans"] for message in span.get("messages", ())]
    assert all("turn" in message or "rule" in message for message in messages)
    assert session["usage"]["input_tokens"] == 740
