import errno
import json
import random
from contextlib import closing
from pathlib import Path

import pytest

from otel_runtree import convert
from otel_runtree.analysis import caches, sessions, updating
from otel_runtree.analysis.index import Index
from otel_runtree.analysis.stats import figures
from otel_runtree.model.finished import Feedback
from otel_runtree.model.item_parts import Score
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.storage import late_scores
from otel_runtree.storage.files import replace_file
from tests.analysis.made_items import answer, call, item_of, user, write
from tests.slow import mostly_slow


def trace_id(number):
    return f"{number + 1:032x}"


def spans_of_session(number, session):
    attributes = {"gen_ai.operation.name": "invoke_agent", "session.id": session}
    span = {"traceId": trace_id(number), "spanId": "1" * 16, "name": "clerk"}
    span |= {"startTimeUnixNano": "1790000000000000000", "endTimeUnixNano": "1790000001000000000"}
    span["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()


def content(index):
    index.update()
    rows = [row[1:] for row in index.query("SELECT * FROM items ORDER BY id")]
    found = index.query(f"SELECT id FROM items WHERE {index.search(['t1'])} ORDER BY id")
    return list(index.items()), rows, found, figures(index, "session", "1"), index.problems


def ids(folder, **settings):
    with closing(Index([str(folder)], ItemSettings(**settings), by="session")) as index:
        index.update()
        return sorted(item.id for item in index.items())


def index_bytes():
    return b"".join(file.read_bytes() for file in Path.home().rglob("*.sqlite*"))


@pytest.fixture
def joined(monkeypatch):
    """The ids of the sessions that were joined for an update."""
    names, add = [], updating.Update._add
    monkeypatch.setattr(updating.Update, "_add", lambda self, item, at: names.append(item.id) or add(self, item, at))
    return names


@pytest.mark.parametrize("seed", mostly_slow(range(3)))
def test_any_history_of_changes_gives_what_a_fresh_index_and_convert_give(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(updating, "_BATCH_ITEMS", 2)
    dice, folder = random.Random(seed), tmp_path / "runs"
    folder.mkdir()

    def line():
        item = item_of(
            call(f"t{dice.randrange(20)}"),
            id=trace_id(dice.randrange(8)),
            revision=dice.randint(1, 3),
            session_id=dice.choice([None, "s", "s", "t", "u"]),
            version=dice.choice([None, "1", "1", "2"]),
            started_at=f"2026-03-01T00:00:0{dice.randrange(5)}.000Z",
        )
        return item.to_json() + b"\n"

    def edit(step):
        file, other = folder / f"{dice.randrange(5)}.jsonl", folder / "other.json"
        match dice.choice(["write", "write", "append", "append", "delete", "score", "other", "erase"]):
            case "write":
                replace_file(file, line() + line())
            case "append":
                with file.open("ab") as end:
                    end.write(line())
            case "delete":
                dice.choice([file, other]).unlink(missing_ok=True)
            case "score":
                score = Score(name="quality", value=step)
                name, text = late_scores.stored_form(Feedback(trace_id(dice.randrange(8)), None, step, score))
                replace_file(folder / name, text)
            case "other":
                replace_file(other, dice.choice([b'{"name": "a package"}', spans_of_session(dice.randrange(9), "s")]))
            case "erase":
                caches.clear_runs([trace_id(dice.randrange(8))])

    with closing(Index([str(folder)], by="session")) as index:
        for step in range(30):
            edit(step)
            if dice.random() < 0.5:
                caches.clear_deleted()
            if dice.random() < 0.2:
                continue
            # An index with a predicate is not cached, so this one starts empty.
            with closing(Index([str(folder)], ItemSettings(predicate=lambda item: True), by="session")) as fresh:
                assert content(index) == content(fresh)
            converted = convert(folder, by="session", on_error=lambda problem: None)
            assert {item.id: item for item in index.items()} == {item.id: item for item in converted}


def test_only_the_sessions_that_a_change_touches_are_joined_again(tmp_path, joined):
    write(tmp_path, *(item_of(id=trace_id(n), session_id=f"s{n // 2}") for n in range(20)))
    (tmp_path / "package.json").write_text('{"name": "a package"}')
    assert len(ids(tmp_path)) == len(joined) == 10

    def joined_again():
        joined.clear()
        caches.clear_deleted()
        ids(tmp_path)
        return sorted(joined)

    write(tmp_path, item_of(id=trace_id(20), session_id="s3"))
    assert joined_again() == ["s3"]
    write(tmp_path, item_of(id=trace_id(0), session_id="s5", revision=2))
    assert joined_again() == ["s0", "s5"]
    (tmp_path / f"{trace_id(8)}.json").unlink()
    assert joined_again() == ["s4"]
    (tmp_path / "package.json").unlink()
    assert joined_again() == []


def test_an_update_that_is_cut_short_is_finished_by_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(updating, "_BATCH_ITEMS", 1)
    write(tmp_path, *(item_of(id=trace_id(n), session_id=f"s{n}") for n in range(4)))
    calls, join = [], sessions.join_session

    def interrupted(name, items):
        calls.append(name)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return join(name, items)

    monkeypatch.setattr(sessions, "join_session", interrupted)
    with closing(Index([str(tmp_path)], by="session")) as index:
        with pytest.raises(KeyboardInterrupt):
            index.update()
        index.update()
        assert index.query("SELECT id FROM copies ORDER BY id") == [("s0",), ("s1",), ("s2",), ("s3",)]


@pytest.mark.parametrize("beside_traces", [False, True])
def test_a_deleted_file_leaves_its_session_without_an_update(tmp_path, beside_traces):
    write(tmp_path, item_of(user("zebra"), answer(), id=trace_id(0), session_id="private"))
    write(tmp_path, item_of(id=trace_id(1), session_id="other"))
    if beside_traces:
        (tmp_path / "spans.json").write_bytes(spans_of_session(1, "other"))
    traces = b"zebra", b"private", trace_id(0).encode(), sessions._digest("session", "private")
    assert ids(tmp_path) == ["other", "private"]
    assert all(text in index_bytes() for text in traces)
    (tmp_path / f"{trace_id(0)}.json").unlink()
    caches.clear_deleted()
    assert [text for text in traces if text in index_bytes()] == []
    assert ids(tmp_path) == ["other"]


def test_a_session_that_cannot_be_joined_is_reported_until_it_is_mended(tmp_path, monkeypatch):
    join = sessions.join_session
    monkeypatch.setattr(sessions, "join_session", lambda name, items: 1 / 0 if items[0].tags else join(name, items))
    write(tmp_path, item_of(id=trace_id(0), session_id="s", tags=["bad"]), item_of(id=trace_id(1), session_id="s"))
    with closing(Index([str(tmp_path)], by="session")) as index:
        index.update()
        write(tmp_path, item_of(id=trace_id(2), session_id="t"))
        index.update()
        assert [problem.partition(":")[0] for problem in index.problems] == ["session s"]
        write(tmp_path, item_of(id=trace_id(0), session_id="s"))
        index.update()
        assert (sorted(item.id for item in index.items()), index.problems) == (["s", "t"], [])


def test_a_file_that_cannot_be_read_while_its_session_is_joined_is_reported(tmp_path, monkeypatch):
    def fail(path, mode):
        raise OSError(errno.EIO, "Input/output error", path)

    folder = write(tmp_path / "runs", item_of(user("Hi"), answer("Hello")))
    monkeypatch.setattr(sessions, "open", fail, raising=False)
    with closing(Index([str(folder)], ItemSettings(), by="session")) as index:
        index.update()
        assert index.problems == [f"{next(Path(folder).glob('*.json'))}: Input/output error"]
