"""A planted word goes through every command and store, and `forget` takes it out of them while they are in use."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import otel_runtree
from integration import potato
from integration.environments import wait_for
from integration.s3 import running_s3
from otel_runtree.cli import main
from otel_runtree.labels.grouping import ModeEditor
from otel_runtree.labels.store import LabelStore
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.modes import NoteId, read_modes
from otel_runtree.sinks.base import Forgotten
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import open_sink
from tests.analysis.model_server import answering, model_server, run_of
from tests.builders import assistant, build, llm, user
from tests.drivers.live.agents import script
from tests.drivers.live.state_bytes import state_bytes
from tests.drivers.sidecar.running import Served, serving
from tests.erasure.customers import customers, rating, run
from tests.labels.chats import trace_id, write_spans
from tests.labels.stores import backend
from tests.viewer.served import Client, served

WORD, OTHER = "quillfeather", "boword"
USER, SESSION = f"{WORD}-user", f"{WORD}-session"
BUCKET = "s3://runs/production"
# These take in no stored run and write none that a customer had a part in.
NOT_FOR_CUSTOMERS_RUNS = {"demo", "skill", "task"}


class DefaultJournal(Served):
    STATE = ()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as s3:
        yield s3


@pytest.fixture
def work(server, monkeypatch, tmp_path):
    """A folder that also holds the home folder, the state, the cache and the temporary files of every process."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "OTEL_")) or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    work = tmp_path / "work"
    (work / "tmp").mkdir(parents=True)
    variables = potato.variables(work / "runs") | server.variables | {"OPENAI_API_KEY": "none"}
    folders = {"HOME": "home", "XDG_CACHE_HOME": "cache", "XDG_STATE_HOME": "state", "TMPDIR": "tmp"}
    for name, value in (variables | {name: str(work / folder) for name, folder in folders.items()}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(work)
    return work


class Commands:
    def __init__(self):
        self.used = set()

    def __call__(self, *arguments):
        self.used.add(arguments[0])
        done = subprocess.run([*potato.RUNTREE, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def objects(s3, prefix=None):
    store = s3.store()
    return {entry["path"]: bytes(store.get(entry["path"]).bytes()) for page in store.list(prefix) for entry in page}


def places_of(word, work, s3):
    """The files, folders and objects that have the word in their name or in their bytes, even compressed."""
    found = {str(path.relative_to(work)) for path in work.rglob("*") if word in path.name}
    found |= {key for key, content in objects(s3).items() if word in key or word.encode() in content}
    for path in work.rglob("*"):
        if path.is_file() and word.encode() in path.read_bytes().lower():
            found.add(str(path.relative_to(work)))
    return found | {
        path.name for path in work.iterdir() if path.is_dir() and word.encode() in state_bytes(path).lower()
    }


def of_the_other(work, s3, runtree):
    files = {path: path.read_bytes() for path in work.rglob(f"{trace_id(3)}*") if path.is_file()}
    files |= {path: path.read_bytes() for path in work.glob(f"**/late-scores/{trace_id(3)}/*")}
    lines = [line for line in (work / "all.jsonl").read_text().splitlines() if OTHER in line]
    rows = [
        row for row in map(json.loads, runtree("labels", "runs").splitlines()) if row["task"] and OTHER in row["task"]
    ]
    own_files = {path: content for path, content in files.items() if {".potato", "cache"}.isdisjoint(path.parts)}
    return own_files, lines, rows, {key: value for key, value in objects(s3).items() if trace_id(3) in key}


def label_everything(viewer, name):
    client = Client(viewer.address).when_read()
    while item_id := client.ask("next").json():
        note = f"It says {WORD if item_id in (trace_id(1), trace_id(2), SESSION) else OTHER}."
        answers = [{"question": "verdict", "value": "failure"}, {"question": "note", "value": note}]
        client.ask("labels", {"id": item_id, "annotator": name, "answers": answers}).json()
    return client


def test_a_planted_word_leaves_every_store_and_nothing_else_does(work, server, browser, tmp_path):
    runtree, runs, exported = Commands(), work / "runs", tmp_path / "exported"
    exported.mkdir()
    traces = run(1, WORD, USER, SESSION), run(2, WORD, USER, SESSION), run(3, OTHER, "bo", "s2")
    targets = ["--to", "all.jsonl", "--to", BUCKET, "--keep-spans"]
    with ExitStack() as running:
        sidecar = running.enter_context(serving(work, *targets, kind=DefaultJournal))
        # The fourth run never ends, so only the journal has it.
        sidecar.send(*traces[0], *traces[1], *traces[2])
        unfinished = run(4, WORD, USER)[1]
        unfinished.attributes["user.id"] = USER
        sidecar.send(unfinished)
        wait_for(lambda: len(server.items("production")) == 3 == len(sidecar.items()), "the items")
        ratings = write_spans(exported / "ratings.jsonl", rating(1, f"{WORD} is cross"), rating(3, f"{OTHER} is cross"))
        runtree("convert", ratings, "--to", "runs", *targets[:4])
        runtree("refused")
        # The agent's second target is down, so its run waits for the next agent.
        (tmp_path / "blocked").touch()
        left = f"""
        otel_runtree.attach("attached", "{tmp_path}/blocked/runs", shutdown_timeout=0.5)
        with agent(tracer) as root:
            root.set_attribute("user.id", "{USER}")
            start_tool(tracer, "search", result="{WORD}").end()
        """
        assert "1 items for" in script(work, left).stderr

        for path in ("runs", "all.jsonl", BUCKET):
            runtree("stats", path), runtree("stats", path, "--by", "session")
        runtree("show", "runs", "--id", trace_id(1)), runtree("explain", runs / f"{trace_id(1)}.json")
        runtree("select", "runs", "--to", "picked", "--to", "s3://runs/picked")
        runtree("select", "runs", "--by", "session", "--to", "picked-sessions")
        answer = lambda request: answering("failure", f"It says {WORD if WORD in run_of(request) else OTHER}.")  # noqa: E731
        with model_server(answer) as (url, _):
            runtree("judge", "runs", "--question", "verdict", "--model", "gpt-4.1", "--name", "gpt", "--base-url", url)
        with backend() as (url, _):
            runtree("labels", "runs", "--to", f"otlp+{url}")
        flags = "--no-open", "--annotators-per-item", "3", "--annotator"
        with served(work, "view", "runs", "--by", "session", *flags, "cy") as by_session:
            label_everything(by_session, "cy")
        viewer = label_everything(running.enter_context(served(work, "view", "runs", *flags, "ann")), "ann")
        modes = ModeEditor(runs, LabelStore(runs), ())
        notes = [NoteId("viewer", "cy", SESSION, "note"), NoteId("viewer", "ann", trace_id(3), "note")]
        modes.group(modes.create("Rude", "It is rude."), "ann", notes, [])

        other_answer = run(5, WORD, USER)
        other_answer[1] = llm(
            other_answer[0], 5010, 5800, [user(f"I am {WORD} today")], assistant("No."), trace_id=trace_id(5)
        )
        runtree("convert", write_spans(exported / "second.jsonl", other_answer), "--to", "second")
        with served(work, "diff", "runs", "second", "--no-open", "--annotator", "ann") as sides:
            [case] = (chooser := Client(sides.address)).ask("cases").json()
            shown = chooser.ask(f"case?id={case['id']}").json()["shown"]
            chooser.ask("choose", {"id": case["id"], "shown": shown, "better": "first"}).json()
        runtree("diff", "runs", "second", "--out", exported / "diff.html")
        runtree("view", "runs", "--out", exported / "runs.html")
        runtree("export", "runs", "--format", "cases", "--out", exported / "cases.jsonl")

        in_potato = potato.Annotator(browser, running.enter_context(potato.annotating(runs)), "di")
        for position in range(3):
            in_potato.next() if position else in_potato.wait_for_item()
            item_id = in_potato.item_id
            in_potato.give_verdict("partial")
            potato.stored(runs, item_id)
        in_potato.page.close()
        assert runtree.used | {"serve", "annotate", "forget"} | NOT_FOR_CUSTOMERS_RUNS == set(main.list_commands(None))

        tops = {Path(place).parts[0] for place in places_of(WORD, work, server)}
        assert tops >= {"runs", "all.jsonl", "late-scores", "picked", "picked-sessions", "cache", "state", "production"}
        before = of_the_other(work, server, runtree)
        assert {row["store"] for row in before[2]} == {"viewer", "import", "potato"}

        receipt = runtree("forget", "runs", "all.jsonl", BUCKET, "second", "attached", "--user", USER, "--yes")
        assert places_of(WORD, work, server) == set()
        assert of_the_other(work, server, runtree) == before
        assert WORD not in receipt
        assert receipt.count("another target") == receipt.count(f"{tmp_path}/blocked/runs (another target") == 1
        assert all(f"{exported / name} (export)" in receipt for name in ("diff.html", "runs.html", "cases.jsonl"))
        assert [entry.note for entry in read_modes(runs).modes[0].notes] == notes[1:]
        assert [bool(viewer.ask(f"run?id={trace_id(number)}").json()) for number in (1, 3)] == [False, True]

        sidecar.send(*run(1, WORD, USER, SESSION), *run(4, WORD, USER), *run(6, "newword"))
        wait_for(lambda: f"production/{trace_id(6)}.json" in objects(server), "the next run")
        assert sidecar.stop() == 0
    assert places_of(WORD, work, server) == set()


def test_a_bucket_loses_runs_of_every_form_and_does_not_take_them_again(work, server, tmp_path):
    runtree, prefix = Commands(), "s3://runs/a b/é"
    spans = write_spans(tmp_path / "spans.jsonl", *customers())
    runtree("convert", spans, "--to", prefix, "--to", tmp_path / "all.jsonl")
    runtree("convert", write_spans(tmp_path / "late.jsonl", rating(1, "anaword"), rating(3, "boword")), "--to", prefix)
    server.store().put("a b/é/old/all.jsonl", (tmp_path / "all.jsonl").read_bytes())
    # This sink has already read the bucket's record of forgotten runs, as a running sidecar has.
    (sink := open_sink(prefix, SinkSettings())).write(FinishedTrace(build(*run(7, "cyword"))))

    receipt = runtree("forget", prefix, "--user", "ana", "--yes")
    assert f"{prefix}: items 4, late scores 1" in receipt
    with pytest.raises(Forgotten):
        sink.write(FinishedTrace(build(*run(1, "anaword"))))
    runtree("convert", spans, tmp_path / "late.jsonl", "--to", prefix)
    assert places_of("anaword", work, server) == set()
    assert objects(server)["a b/é/old/all.jsonl"].count(b"\n") == 1

    runtree("convert", prefix, "--to", prefix, "--redact-patterns", "boword")
    assert [key for key, content in objects(server, "a b").items() if b"boword" in content] == ["a b/é/old/all.jsonl"]
    assert [len(item.scores) for item in otel_runtree.load(prefix)] == [1, 0]

    chat = write_spans(tmp_path / "chat.jsonl", run(8, "x", session="diword"))
    runtree("convert", chat, "--by", "session", "--to", prefix)
    runtree("convert", prefix, "--to", prefix, "--redact-patterns", "diword")
    assert [key for key, content in objects(server, "a b").items() if b"diword" in content] == []

    runtree("forget", prefix, "--older-than", "1d", "--yes")
    assert {Path(key).name for key, content in objects(server, "a b").items() if content} == {".forgotten"}
    assert places_of("cyword", work, server) == set()
