"""Items that hold several traces: a session's, and a caller's with its workers'."""

import pytest
from click.testing import CliRunner

import otel_runtree
from otel_runtree.cli import main
from otel_runtree.labels.potato.items import ItemFolder
from otel_runtree.model.span import Link, Origin
from tests.builders import (
    CORPUS,
    agent,
    assistant,
    call,
    llm,
    outline,
    result,
    run_of,
    tool,
    totals,
    turns,
    user,
    valid,
)
from tests.drivers.offline.files import exchange, trace_id, written


def stored(folder, *paths, **settings):
    folder.mkdir(exist_ok=True)
    for item in otel_runtree.convert(*paths, **settings):
        (folder / f"{item.id}.json").write_bytes(item.to_json())
    return folder


@pytest.mark.parametrize("name", ["langgraph-chat-openinference", "pydantic-ai-chat", "langgraph-interrupt-langfuse"])
def test_a_session_from_items_reads_as_the_one_from_spans(tmp_path, name):
    spans = CORPUS / "situations" / name / "traces.jsonl"
    [expected] = otel_runtree.convert(spans, by="session")
    [item] = otel_runtree.load(stored(tmp_path, spans), by="session")
    assert (valid(item).id, turns(item), item.usage) == (expected.id, turns(expected), expected.usage)
    assert item.tool_calls() == expected.tool_calls()


@pytest.mark.parametrize("place", [1, 3], ids=["first", "last"])
def test_a_session_with_a_failed_turn_is_failed(tmp_path, place):
    spans = written(tmp_path / "a.pb", exchange(2, "Hi", "Hello") + exchange(place, "Refund", None, error="down"))
    for path in (spans, stored(tmp_path / "runs", spans)):
        [item] = otel_runtree.convert(path, by="session")
        assert (item.status, item.run_tree[0].status) == ("error", "error")


def test_a_repeated_question_stays_and_so_does_the_replay_of_a_missing_turn(tmp_path):
    history = [user("Go on"), assistant("One"), user("Go on"), assistant("Two"), user("Go on")]
    first, third = exchange(1, "Go on", "One"), exchange(3, history, "Three")
    # The later turn is still spans, while the earlier is an item already.
    runs = stored(tmp_path / "runs", written(tmp_path / "a.pb", first))
    [item] = otel_runtree.convert(runs, written(tmp_path / "b.pb", third), by="session")
    said = [(turn.text, turn.context) for turn in valid(item).conversation]
    assert said == [
        ("Go on", False),
        ("One", False),
        ("Go on", True),
        ("Two", True),
        ("Go on", False),
        ("Three", False),
    ]


def test_sessions_whose_ids_were_masked_are_not_mixed(tmp_path):
    spans = exchange(1, "Hi", "Hello", session="ann@example.com") + exchange(2, "Hi", "Hey", session="bob@example.com")
    runs = stored(tmp_path / "runs", written(tmp_path / "a.pb", spans), redact_emails=True)
    assert len(list(otel_runtree.load(runs, by="session"))) == 2


def test_a_watched_session_grows_and_keeps_its_ids(tmp_path):
    runs = stored(tmp_path / "runs", written(tmp_path / "a.pb", exchange(1, "Hi", "Hello")))
    folder = ItemFolder(runs, pytest.fail, "session")
    [before] = folder.changed_items()
    stored(runs, written(tmp_path / "b.pb", exchange(2, [user("Hi"), assistant("Hello"), user("Bye")], "Bye!")))
    [after] = folder.changed_items()
    assert (before.id, after.id, before.revision, after.revision) == ("s1", "s1", 1, 2)
    assert valid(after).conversation[:2] == before.conversation
    assert [turn.text for turn in after.conversation[2:]] == ["Bye", "Bye!"]
    assert list(folder.changed_items()) == []


def test_sampling_by_session_keeps_or_leaves_each_whole(tmp_path):
    spans = [span for number in range(60) for span in exchange(number + 1, "Hi", "Hello", session=f"s{number % 20}")]
    items = otel_runtree.convert(written(tmp_path / "a.pb", spans), sample_rate=0.5, sample_by="session")
    kept = [item.session_id for item in items]
    assert 0 < len(set(kept)) < 20
    assert len(kept) == 3 * len(set(kept))


def caller(number):
    ids, asked = {"trace_id": trace_id(number)}, assistant(call("enqueue", "c1", job="Summarise the report"))
    lead = agent("lead", None, 0, 5000, **ids)
    return [
        tool("enqueue", lead, 20, 4900, "c1", "The report is short.", **ids),
        lead,
        llm(lead, 1, 10, [user("Read it")], asked, **ids),
        llm(
            lead, 4910, 4990, [user("Read it"), asked, result("c1", "The report is short.")], assistant("Short."), **ids
        ),
    ]


def worker(*queued):
    ids = {"trace_id": trace_id(99), "origin": Origin({"service.name": "workers"})}
    top = agent("writer", None, 4000, 4300, links=[Link(span.trace_id, span.span_id) for span in queued], **ids)
    return [top, llm(top, 4010, 4200, [user("Summarise the report")], assistant("The report is short."), **ids)]


def test_a_worker_hangs_under_the_call_that_queued_it_with_its_own_duration(tmp_path):
    spans = caller(1)
    file = written(tmp_path / "a.pb", spans + worker(spans[0]))
    _, apart = otel_runtree.convert(file)
    assert valid(apart).to_dict()["links"] == [
        {"trace_id": trace_id(1), "span_id": spans[0].span_id, "run_id": "run-writer"}
    ]
    [item] = otel_runtree.convert(file, follow_links=True)
    assert outline(valid(item)) == ["lead", " llm-1", " writer", "  llm-2", " llm-3"]
    writer = run_of(item, "writer")
    assert (writer.duration_ms, writer.service, writer.trace_id) == (300, "workers", trace_id(99))
    assert (item.id, totals(item), item.complete, item.warnings) == (trace_id(1), (30, 6), True, [])


def test_the_index_follows_links_too(tmp_path):
    spans = caller(1)
    file = written(tmp_path / "a.pb", spans + worker(spans[0]))
    for flags, count in (((), 2), (("--follow-links",), 1)):
        page = tmp_path / f"{count}.html"
        assert CliRunner().invoke(main, ["view", str(file), "--out", str(page), *flags]).exit_code == 0
        assert (f'"id":"{trace_id(99)}"' in page.read_text("utf-8")) == (count == 2)


def test_a_batch_job_stays_apart(tmp_path):
    first, other = caller(1), caller(2)
    file = written(tmp_path / "a.pb", first + other + worker(first[0], other[0]))
    assert len(list(otel_runtree.convert(file, follow_links=True))) == 3


def test_traces_that_link_to_each_other_make_one_item(tmp_path):
    spans = caller(1)
    work = worker(spans[0])
    spans[0].links = [Link(work[0].trace_id, work[0].span_id)]
    [item] = otel_runtree.convert(written(tmp_path / "a.pb", spans + work), follow_links=True)
    assert (valid(item).id, totals(item)) == (trace_id(1), (30, 6))


@pytest.mark.parametrize("command", ["convert", "show", "export --format atif", "view --out page.html"])
@pytest.mark.parametrize("flag", ["--follow-links", "--detail spans", "--keep-attributes app.*", "--prices p.json"])
def test_a_flag_that_needs_spans_says_so_when_the_input_has_stored_items(tmp_path, monkeypatch, command, flag):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.json").write_text("{}")
    spans = written(tmp_path / "a.pb", exchange(1, "Hi", "Hello"))
    for path, is_said in ((spans, False), (stored(tmp_path / "runs", spans), True)):
        done = CliRunner().invoke(main, [*command.split(), str(path), *flag.split()])
        assert (done.exit_code, f"{flag.split()[0]}: it needs the spans" in done.stderr) == (0, is_said)


def test_a_workers_chat_has_its_own_task_and_not_the_id_of_its_job(tmp_path):
    lead, ids = agent("lead", None, 0, 100), {"trace_id": trace_id(7)}
    asking = llm(lead, 1, 10, [user("Go")], assistant(call("enqueue", "c1", job="J-4417")))
    queuing = tool("enqueue", lead, 11, 20, "c1", "queued")
    worker = agent("worker", None, 5000, 6000, links=[Link(queuing.trace_id, queuing.span_id)], **ids)
    working = llm(worker, 5001, 5500, [user("Summarise the contract")], assistant("Done"), **ids)
    spans = written(tmp_path / "a.pb", [lead, asking, queuing, worker, working])
    [item] = otel_runtree.convert(spans, follow_links=True)
    assert [message["content"] for message in item.messages(agent="worker")] == ["Summarise the contract", "Done"]
