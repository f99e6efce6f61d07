"""`keep_spans`: what a folder keeps beside each item, and what can be done with it."""

import json
import re

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import otel_runtree
from otel_runtree.cli import main
from otel_runtree.drivers.file_changes import file_versions
from otel_runtree.model.finished import Feedback
from otel_runtree.model.item_parts import Score
from otel_runtree.model.span import Event, Link, LogRecord, Origin, Trace
from otel_runtree.otlp import otlp_json
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.sinks import folder as folder_sink
from otel_runtree.sinks.folder import FolderSink
from tests.builders import CORPUS, TRACE_ID, agent, assistant, call, llm, recorded, span, tool, user
from tests.drivers.live.agents import Kept, eventually, record, remote_parent, run, tracer_with
from tests.drivers.offline.files import exchange, trace_id, written
from tests.drivers.sidecar.running import as_protobuf, serving
from tests.pipeline.privacy.test_whole_traces import KEY, SAID, every_capture, records_of
from tests.sinks.otlp.receivers import receiving
from tests.slow import mostly_slow

RECORDINGS = sorted(about.parent for about in CORPUS.glob("*/*/about.json"))


def command(*arguments, status=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def kept_text(folder):
    return "".join(file.read_text("utf-8") for file in folder.glob(".spans/*"))


def kept_records(folder):
    return [
        entry for line in kept_text(folder).split("\n")[:-1] for entry in otlp_json.decode_traces(line.encode()).records
    ]


def keep(folder, records, notes=None, revision=1, losses=(), **settings):
    trace = Trace(records[0].trace_id, records, revision, losses=losses)
    finished = ItemBuilder(ItemSettings(**settings), keep_spans=True).build(trace)
    FolderSink(folder, notes=notes, keeps_spans=True).write(finished)
    return finished.item


def assert_same_again(folder):
    stored = {item.id: item.to_dict() for item in otel_runtree.load(folder)}
    assert stored
    assert {item.id: item.to_dict() for item in otel_runtree.convert(folder / ".spans")} == stored
    return stored


@pytest.fixture
def runs(tmp_path):
    spans = written(tmp_path / "a.pb", exchange(1, "Hi", "Hello") + exchange(2, "Bye", "Goodbye"))
    command("convert", spans, "--to", tmp_path / "runs", "--keep-spans")
    return tmp_path / "runs"


@pytest.mark.parametrize("flags", mostly_slow([(), ("--by", "session", "--follow-links")]), ids=["trace", "session"])
@pytest.mark.parametrize("recording", mostly_slow(RECORDINGS), ids=lambda path: path.name)
def test_a_recording_is_converted_and_explained_as_from_its_own_spans(tmp_path, recording, flags):
    files = sorted(recording.glob("*.jsonl")) or sorted(recording.rglob("*.jsonl"))
    files = [file for file in files if flags or not file.name.startswith("rollout")] or files
    command("convert", *files, "--to", tmp_path, "--keep-spans", *flags)
    before = contents(tmp_path)
    command("convert", tmp_path / ".spans", "--to", tmp_path, "--keep-spans")
    assert contents(tmp_path) == before
    explained = command("explain", "--json", tmp_path).stdout.splitlines()
    assert len(explained) == len(list(tmp_path.glob("*.json")))
    assert set(explained) <= set(command("explain", "--json", *files, *flags).stdout.splitlines())


@pytest.mark.parametrize("name", ["langgraph-double", "openai-otel-logs"])
def test_every_record_is_kept_as_it_arrived_in_standard_otlp(tmp_path, name):
    records = recorded(CORPUS / "captures" / name)[0]
    keep(tmp_path, records)
    assert sorted(map(repr, kept_records(tmp_path))) == sorted(map(repr, records))
    assert all(as_protobuf(json.loads(line)) for line in kept_text(tmp_path).split("\n")[:-1])


def test_what_otlp_cannot_say_is_kept_too(tmp_path):
    root = agent("lead", None, 0, None, problems=["its start could not be read"])
    odd = {"nan": float("nan"), "huge": 2**70, "bytes": b"\xff", "half": "\ud83d", "none": None}
    records = [root, llm(root, 1, 2, [user(f"Use {KEY}")], assistant("No"), attributes=odd)]
    item = keep(tmp_path, records, revision=3, losses=[("dropped_spans", "Some were dropped.")])
    assert (item.revision, item.complete, len(item.warnings) > 1, bool(item.redactions)) == (3, False, True, True)
    assert_same_again(tmp_path)


def test_a_linked_worker_stays_under_its_caller(tmp_path):
    caller = exchange(1, "Hi", "Hello")
    worker = agent("worker", None, 1010, 1020, trace_id=trace_id(2), links=[Link(trace_id(1), caller[1].span_id)])
    spans = written(tmp_path / "a.pb", [*caller, worker, llm(worker, 1011, 1012, trace_id=trace_id(2))])
    command("convert", spans, "--to", tmp_path / "joined", "--keep-spans", "--follow-links")
    command("convert", spans, "--to", tmp_path / "apart", "--keep-spans")
    [joined] = assert_same_again(tmp_path / "joined").values()
    for folder in ("joined", "apart"):
        assert [item.to_dict() for item in otel_runtree.convert(tmp_path / folder / ".spans", follow_links=True)] == [
            joined
        ]


def test_kept_traces_join_into_a_session_unless_its_id_was_masked(tmp_path, runs):
    assert list(otel_runtree.convert(runs / ".spans", by="session")) == list(
        otel_runtree.convert(tmp_path / "a.pb", by="session")
    )
    command("convert", tmp_path / "a.pb", "--to", runs, "--keep-spans", "--redact-patterns", "s1")
    assert len(list(otel_runtree.convert(runs / ".spans", by="session"))) == 2


def test_a_session_with_a_masked_id_keeps_the_id_of_its_item(tmp_path):
    spans = written(tmp_path / "a.pb", exchange(1, "Hi", "Hello", session="ana@example.com"))
    command("convert", spans, "--to", tmp_path / "runs", "--keep-spans", "--by", "session", "--redact-emails")
    assert "ana@" not in repr(contents(tmp_path / "runs"))
    assert_same_again(tmp_path / "runs")


def test_a_fragment_has_its_own_spans_and_leaves_those_of_the_fuller_item(tmp_path):
    keep(tmp_path, [record(1, number) for number in (1, 2, 3)], notes={})
    keep(tmp_path, [record(1, 4)], notes={})
    keep(tmp_path, [record(1, 2)], notes={})
    assert len(kept_records(tmp_path)) == 4
    assert len(assert_same_again(tmp_path)) == 2


def test_a_late_score_is_added_once(runs):
    FolderSink(runs).write_feedback([Feedback(trace_id(1), None, 1, Score(name="thumbs", value=0.0))])
    for _ in range(2):
        command("convert", runs / ".spans", "--to", runs, "--keep-spans")
    assert len(json.loads((runs / f"{trace_id(1)}.json").read_bytes())["scores"]) == 1


@every_capture
def test_a_recording_keeps_no_key_and_without_content_nothing_said(tmp_path, capture):
    main_trace = recorded(capture)[0][0].trace_id
    records = [entry for entry in records_of(capture, ("Lisbon", KEY)) if entry.trace_id == main_trace]
    keep(tmp_path, records)
    assert "[REDACTED:api_key]" in kept_text(tmp_path)
    assert KEY[:12] not in kept_text(tmp_path)
    assert_same_again(tmp_path)
    keep(tmp_path, records, content=False)
    assert [text for text in SAID if text[:10] in kept_text(tmp_path)] == []


@pytest.mark.parametrize(
    ("secret", "settings"),
    [
        (KEY, {}),
        ("ana@example.com", {"redact_emails": True}),
        ("+44 20 7946 0958", {"redact_phones_and_ibans": True}),
        ("ACC-12345678", {"redact_patterns": (re.compile(r"ACC-\d+"),)}),
        ("Acme", {"redactor": lambda text: text.replace("Acme", "[customer]")}),
        ("a room in old Lisbon", {"content": False}),
    ],
)
def test_a_secret_is_masked_wherever_it_stands(tmp_path, secret, settings):
    about = {"note": secret, "nested": {"list": [secret]}}
    origin = Origin(about, "app", "1", about)
    root = agent("lead", None, 0, 9, about, origin=origin, error=secret, status_message=secret, problems=[secret])
    wrapper = span(secret, root, 1, 8, events=[Event(secret, 1, about)], trace_state=secret)
    wrapper.links = [Link(trace_id(2), "1" * 16, about, secret)]
    logs = [LogRecord(TRACE_ID, span_id, 1, secret, about, about, origin) for span_id in (root.span_id, None)]
    keep(tmp_path, [root, wrapper, *logs], losses=[("unreadable_span", secret)], **settings)
    assert len(kept_records(tmp_path)) == 4
    assert secret not in kept_text(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        ({"card": 4111111111111111}, {}),
        ({"password": 73914826}, {}),
        ({"pin": 7391}, {"redact_patterns": (re.compile(r"pin=\d+"),)}),
        ({"lat": -38.72231}, {"redact_patterns": (re.compile(r"\d+\.\d{5}"),)}),
        ({"guest": "Zoë"}, {"redactor": lambda text: re.sub(r'guest="\w+"', "guest=?", text)}),
    ],
)
def test_what_a_rule_finds_only_in_a_turn_is_not_kept_either(tmp_path, arguments, settings):
    root = agent("lead", None, 0, 9)
    asking = llm(root, 1, 2, [user("Open it")], assistant(call("unlock", "c1", **arguments)))
    item = keep(tmp_path, [root, asking, tool("unlock", root, 3, 4, "c1", "ok", json.dumps(arguments))], **settings)
    secret = str(*arguments.values()).lstrip("-")[:5].removesuffix("ë")
    assert secret not in item.to_json().decode()
    assert secret not in kept_text(tmp_path)
    [again] = otel_runtree.convert(tmp_path / ".spans")
    assert [turn.turn_id for turn in again.conversation] == [turn.turn_id for turn in item.conversation]


def test_readers_of_the_folder_see_only_the_items(tmp_path, runs):
    command("convert", tmp_path / "a.pb", "--to", tmp_path / "plain")
    assert len(file_versions([str(runs)])) == 2
    for name, *flags in (["convert"], ["show"], ["stats", "--json"], ["select"], ["export", "--format", "atif"]):
        assert command(name, runs, *flags).output == command(name, tmp_path / "plain", *flags).output
    assert len(list(otel_runtree.convert(runs, runs / ".spans", tmp_path / "a.pb"))) == 2


def test_an_item_that_is_replaced_without_spans_loses_them(runs):
    item_file = runs / f"{trace_id(1)}.json"
    assert "→ agent run-lead" in command("explain", item_file).stdout
    command("convert", item_file, "--to", runs, "--redact-patterns", "Hello")
    assert "Hello" not in kept_text(runs)
    assert "keep_spans" in command("explain", item_file).stdout
    explained = map(json.loads, command("explain", "--json", runs).stdout.splitlines())
    assert [explanation.get("skipped") for explanation in explained] == [None, "already_an_item"]


def test_the_spans_of_a_deleted_item_go_but_other_files_stay(runs, monkeypatch):
    (runs / ".spans/mine.jsonl").write_text("{}")
    (runs / f"{trace_id(1)}.json").unlink()
    FolderSink(runs, keeps_spans=True).close()
    assert {file.stem for file in runs.glob(".spans/*")} == {"mine", trace_id(2)}
    (runs / f"{trace_id(2)}.json").unlink()
    monkeypatch.setattr(folder_sink, "_REMOVE_ORPHANS_EVERY", -1)
    keep(runs, exchange(3, "Hi", "Hello"))
    assert {file.stem for file in runs.glob(".spans/*")} == {"mine", trace_id(3)}


def test_converting_in_place_is_refused_if_it_would_lose_spans_or_turns(tmp_path, runs):
    assert "--keep-spans" in command("convert", runs / ".spans", "--to", runs, status=2).stderr
    command("convert", tmp_path / "a.pb", "--to", runs, "--keep-spans", "--no-content")
    assert "lose turns" in command("convert", runs / ".spans", "--to", runs, "--keep-spans", status=2).stderr


def test_it_says_so_when_nothing_can_be_kept(tmp_path, runs, caplog):
    assert "no spans are kept" in command("convert", tmp_path / "a.pb", "--keep-spans").stderr
    assert "it needs the spans" in command("convert", runs, "--to", tmp_path / "copy", "--keep-spans").stderr
    otel_runtree.RunTreeSpanProcessor(tmp_path / "runs.jsonl", Kept(), keep_spans=True).shutdown()
    assert "no spans are kept" in caplog.text


@pytest.mark.parametrize("has_journal", [False, True])
def test_the_processor_keeps_a_run_and_a_part(tmp_path, has_journal):
    state = tmp_path / "state" if has_journal else None
    processor = otel_runtree.RunTreeSpanProcessor(tmp_path / "runs", keep_spans=True, state=state)
    tracer = tracer_with(processor)
    run(tracer, "search")
    run(tracer, "book", context=remote_parent())
    run(tracer, "pay", context=remote_parent(0xABD))
    processor.shutdown()
    assert {"trace_id" in item for item in assert_same_again(tmp_path / "runs").values()} == {False, True}


@pytest.mark.parametrize("variable", ["on", ""])
def test_the_exporter_follows_the_variable(tmp_path, monkeypatch, variable):
    monkeypatch.setenv("OTEL_RUNTREE_KEEP_SPANS", variable)
    processor = SimpleSpanProcessor(otel_runtree.RunTreeSpanExporter(tmp_path))
    run(tracer_with(processor), "search")
    processor.shutdown()
    assert len(list(tmp_path.iterdir())) == (2 if variable else 1)


@pytest.mark.slow
def test_the_sidecar_keeps_each_revision_also_across_a_crash(tmp_path):
    runs = tmp_path / "runs"
    with serving(tmp_path, "--keep-spans") as served:
        (runs / ".spans").write_text("A file in the folder's place holds the item in its outbox.")
        served.send(record(1, 1), record(1, 2))
        eventually(lambda: served.metric("delivery_failures_total"))
    (runs / ".spans").unlink()
    with (
        receiving("json") as backend,
        serving(tmp_path, "--keep-spans", "--to", backend.url, "--otlp-protocol", "json") as served,
    ):
        eventually(lambda: any(runs.glob(".spans/*.jsonl")))
        assert len(kept_records(runs)) == 2
        served.send(replace(record(1, 3), name=f"execute_tool {KEY}"))
        eventually(lambda: len(backend.taken) == 3)
        assert served.stop() == 0
    assert (len(kept_records(runs)), KEY in kept_text(runs)) == (3, False)
    assert [item["revision"] for item in assert_same_again(runs).values()] == [2]
