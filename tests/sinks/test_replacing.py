import sys

import pytest
from msgspec.structs import replace

from otel_runtree.model.settings import SettingError
from otel_runtree.model.span import Trace
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import open_sink
from tests.drivers.live.agents import items_in, lines_in, record, tools_of

NAME = f"{1:032x}"


def built(revision, spans):
    return ItemBuilder(ItemSettings()).build(Trace(NAME, spans, revision))


def written(folder, *versions, has_journal=True):
    """Each version is a revision and its span numbers. They all go through one sink, after an item of ten calls."""
    sink = open_sink(folder, SinkSettings(), {} if has_journal else None)
    for revision, numbers in [(1, range(1, 12)), *versions]:
        sink.write(built(revision, [record(1, n) for n in numbers]))
    return {name.removeprefix(NAME): (item["revision"], len(tools_of(item))) for name, item in items_in(folder).items()}


def test_a_resent_batch_changes_nothing(tmp_path, caplog):
    assert written(tmp_path, (1, [1, 11]), (2, [1, *range(4, 12)])) == {"": (1, 10)}
    assert "already has more" in caplog.text


def test_what_is_new_in_a_fragment_becomes_a_part_that_can_be_revised(tmp_path):
    assert written(tmp_path, (1, [1, 11, 12]), (2, [1, 11, 12, 13])) == {"": (1, 10), f"-{12:016x}": (2, 3)}
    part = items_in(tmp_path)[f"{NAME}-{12:016x}"]
    assert (part["trace_id"], part["complete"], part["warnings"][-1]["code"]) == (NAME, False, "fragment")


def test_a_fragment_does_not_replace_a_part_either(tmp_path):
    assert written(tmp_path, (1, [1, 12, 13, 14]), (1, [1, 12])) == {"": (1, 10), f"-{12:016x}": (1, 3)}


def test_a_fragment_is_known_even_if_its_first_revision_was_never_delivered(tmp_path):
    assert written(tmp_path, (2, [1, 10, 11])) == {"": (1, 10)}


def test_a_true_revision_replaces_the_item_also_when_a_span_is_no_longer_a_run(tmp_path):
    sink = open_sink(tmp_path, SinkSettings(), {})
    sink.write(built(1, [record(1, n) for n in (1, 2, 3)]))
    sink.write(replace(built(2, [record(1, n) for n in (1, 2)]), span_ids=[f"{n:016x}" for n in (1, 2, 3)]))
    assert [(item["revision"], tools_of(item)) for item in items_in(tmp_path).values()] == [(2, ["tool2"])]


@pytest.mark.parametrize("target", ["runs", "runs.jsonl"])
@pytest.mark.parametrize("order", [1, -1], ids=["root first", "root last"])
def test_two_writers_keep_each_others_half(tmp_path, target, order):
    remote_agent = replace(record(1, 1, remote=True), span_id=f"{7:016x}")
    halves = [[record(1, 1), record(1, 2)], [remote_agent, record(1, 8, parent=7), record(1, 9, parent=7)]][::order]
    sinks = [open_sink(tmp_path / target, SinkSettings(), {}) for _ in halves]
    for revision in 1, 2:
        for sink, spans in zip(sinks, halves, strict=True):
            sink.write(built(revision, spans))
    items = items_in(tmp_path / "runs") or {line["id"]: line for line in lines_in(tmp_path / target)}
    assert sorted((tools_of(item), item["revision"], item["complete"]) for item in items.values()) == [
        (["tool2"], 2, True),
        (["tool8", "tool9"], 2, True),
    ]


def test_a_fuller_item_from_a_new_journal_is_the_next_revision(tmp_path):
    assert written(tmp_path, (3, range(1, 12)), (1, range(1, 13))) == {"": (4, 11)}


def test_a_command_replaces_whatever_is_there(tmp_path):
    assert written(tmp_path, (1, [1, 11]), has_journal=False) == {"": (1, 1)}


def test_a_bucket_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(SettingError, match=r"otel-runtree\[s3\]"):
        open_sink("s3://bucket/prefix", SinkSettings())


@pytest.mark.parametrize("address", ["s3://", "s3://key:hunter22@bucket/a", "s3://bucket/../a", "s3://bucket/a//b"])
def test_a_malformed_bucket_address_is_refused_and_not_repeated(address):
    with pytest.raises(SettingError, match="write s3://BUCKET/PREFIX") as caught:
        open_sink(address, SinkSettings())
    assert "hunter22" not in str(caught.value)
