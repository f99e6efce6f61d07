import gzip
import pickle

import pytest
from msgspec.structs import replace

from otel_runtree import ConvertError, convert
from otel_runtree.drivers.offline import store
from otel_runtree.model.settings import SettingError
from otel_runtree.otlp import otlp_proto
from otel_runtree.pipeline.build import ItemBuilder
from tests.sources.examples import CAPTURES, HAND_WRITTEN, agent_run, flat_rows, items_of, lines, request, spans_of


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


def test_a_trace_may_be_spread_over_files_of_different_formats(tmp_path):
    root, tool, call = agent_run()
    files = {"a.pb": otlp_proto.encode_traces([call]), "b.json.gz": gzip.compress(lines(request([tool, call])))}
    paths = saved(tmp_path, files | {"c.jsonl": lines(*flat_rows([root]))})
    assert list(convert(*paths)) == list(convert(tmp_path)) == items_of(tmp_path, request([root, tool, call]))


def test_items_come_in_the_order_in_which_their_traces_started(tmp_path):
    items = items_of(tmp_path, lines(*(request(agent_run(number)) for number in (2, 3, 1))))
    assert [item.conversation[-1].text for item in items] == ["Aisle 1.", "Aisle 2.", "Aisle 3."]


def test_the_rest_is_converted_before_the_error_is_raised(tmp_path):
    [path] = saved(tmp_path, {"a.jsonl": b'{"resourceSpans": [\n' + lines(request(agent_run()))})
    items = convert(tmp_path / "gone.json", path)
    assert next(items).agent_name == "librarian"
    with pytest.raises(ConvertError) as raised:
        next(items)
    assert str(pickle.loads(pickle.dumps(raised.value))).splitlines() == [
        f"{tmp_path}/gone.json: No such file or directory",
        f"{path}:1: the JSON that starts here is cut short",
    ]


def test_on_error_takes_the_place_of_the_exception(tmp_path):
    problems = []
    assert len(items_of(tmp_path, lines(request(agent_run()), 42), on_error=problems.append)) == 1
    assert [problem.place for problem in problems] == [f"{tmp_path}/input.json:2"]


def test_a_file_full_of_damage_does_not_flood_the_screen(tmp_path):
    problems = []
    assert len(items_of(tmp_path, b"oops\n" * 150 + lines(request(agent_run())), on_error=problems.append)) == 1
    assert (len(problems), problems[-1].cause) == (101, "50 more places could not be read")


def test_an_unreadable_span_leaves_a_warning_on_its_item(tmp_path):
    whole = request(agent_run())
    spans_of(whole)[1]["spanId"] = "not an id"
    [item] = items_of(tmp_path, whole)
    assert (item.complete, item.usage.input_tokens) == (False, 12)
    assert [warning.code for warning in item.warnings if "execute_tool lookup" in warning.message] == [
        "unreadable_span"
    ]


def test_a_trace_of_which_nothing_can_be_read_is_an_error(tmp_path):
    with pytest.raises(ConvertError, match="none of its spans could be read"):
        items_of(tmp_path, request([replace(agent_run()[0], span_id="00")]))


def test_a_trace_that_breaks_the_builder_costs_no_other(tmp_path, monkeypatch):
    build = ItemBuilder.build
    monkeypatch.setattr(
        ItemBuilder, "build", lambda self, trace: 1 / 0 if trace.trace_id[-1] == "1" else build(self, trace)
    )
    problems = []
    [item] = items_of(tmp_path, request(agent_run(1) + agent_run(2)), on_error=problems.append)
    assert (item.id[-1], [problem.place[-1] for problem in problems]) == ("2", ["1"])


def test_settings_are_checked_at_the_call():
    with pytest.raises(TypeError, match="detial"):
        convert("a.json", detial="spans")
    with pytest.raises(SettingError, match="by 'week'"):
        convert("a.json", by="week")


def test_by_session_joins_the_traces_of_a_session_and_leaves_the_others(tmp_path):
    chat = {"session.id": "chat"}
    spans = agent_run(3, "And now?", **chat) + agent_run(2, "Alone?") + agent_run(1, "First?", **chat)
    items = items_of(tmp_path, request(spans), by="session")
    asked = [[turn.text for turn in item.conversation if turn.step_type == "user"] for item in items]
    assert asked == [["First?", "And now?"], ["Alone?"]]


def test_a_folder_walk_passes_over_what_is_not_a_trace(tmp_path):
    others = {"notes.md": b"hello", "about.json": b'{"by": "me"}', ".draft.json": b"{", ".potato/x.json": b"{"}
    saved(tmp_path, others | {"deep/traces.jsonl.1": lines(request(agent_run())), "empty.json": b""})
    assert len(list(convert(tmp_path))) == 1
    with pytest.raises(
        ConvertError, match=r'about.json: it looks like JSON with the keys "by"; otel-runtree reads OTLP'
    ):
        list(convert(tmp_path, tmp_path / "about.json"))


def test_labels_saved_beside_their_item_do_not_take_its_place(tmp_path):
    [item] = convert(*saved(tmp_path, {"traces.jsonl": lines(request(agent_run()))}))
    label = {"annotator": "a", "item_id": item.id, "trace_id": item.id, "span_id": "1" * 16, "run_type": "llm"}
    saved(tmp_path, {"runs/item.json": item.to_json(), "runs/labels.jsonl": lines(label)})
    assert list(convert(tmp_path / "runs")) == [item]


def test_an_item_beside_its_own_spans_is_made_anew(tmp_path):
    [item] = items_of(tmp_path, request(agent_run()))
    saved(tmp_path, {"runs/old.json": replace(item, task_description="stale").to_json()})
    assert list(convert(tmp_path)) == [item]


@pytest.mark.parametrize("by", ["trace", "session"])
def test_input_that_spills_to_disk_gives_the_same_items(tmp_path, monkeypatch, by):
    items = [HAND_WRITTEN | {"id": name, "revision": number} for number, name in enumerate("zaz", 1)]
    paths = [*saved(tmp_path, {"items.jsonl": lines(*items)}), *CAPTURES[:6]]
    in_memory = [item.to_json() for item in convert(*paths, by=by)]
    monkeypatch.setattr(store, "MEMORY_BUDGET", 0)
    monkeypatch.setattr(store, "_LARGE_TRACE_BYTES", 50_000)
    assert [item.to_json() for item in convert(*paths, by=by)] == in_memory
