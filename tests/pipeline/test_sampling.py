import pytest

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode, Usage
from otel_runtree.model.settings import SettingError, resolve
from otel_runtree.pipeline.sampling import SelectionSettings, skip_reason


def item(number=1, run_status="success", **fields):
    run = RunNode(id="run-a", parent_id=None, name="a", run_type="tool", status=run_status, turn_range=None)
    empty = {"task_description": "", "metadata_table": [], "conversation": []}
    return Item(
        schema_version=1, revision=1, complete=True, run_tree=[run], **{"id": f"{number:032x}"} | empty | fields
    )


def reason(item, **settings):
    return skip_reason(item, resolve(SelectionSettings, settings))


def kept(rate):
    settings = SelectionSettings(sample_rate=rate)
    return {number for number in range(4000) if skip_reason(item(number), settings) is None}


def test_the_rate_holds_even_for_ids_that_count_up():
    assert (len(kept(0)), len(kept(1))) == (0, 4000)
    assert 900 < len(kept(0.25)) < 1100


def test_a_higher_rate_keeps_all_that_a_lower_one_kept():
    assert kept(0.1) < kept(0.3)


def test_the_choice_is_the_same_in_every_process_and_release():
    assert sorted(kept(0.1))[:5] == [21, 30, 61, 62, 68]


def test_parts_of_a_trace_share_its_fate():
    for number in range(50):
        part = item(id=f"{number:032x}-{'b' * 16}", trace_id=f"{number:032x}")
        assert reason(part, sample_rate=0.5) == reason(item(number), sample_rate=0.5)


@pytest.mark.parametrize(
    ("fields", "settings", "expected"),
    [
        ({"status": "error"}, {}, None),
        ({"status": "success", "run_status": "error"}, {}, None),
        ({"status": "error"}, {"keep_errors": False}, "sampled_out"),
        ({"usage": Usage(cost_usd=0.51)}, {"keep_above_cost": 0.5}, None),
        ({"usage": Usage(cost_usd=0.5)}, {"keep_above_cost": 0.5}, "sampled_out"),
        ({"usage": Usage(input_tokens=9)}, {"keep_above_cost": 0}, "sampled_out"),
        ({"duration_ms": 30_001}, {"keep_above_seconds": 30}, None),
        ({"duration_ms": 29_000}, {"keep_above_seconds": 30}, "sampled_out"),
    ],
)
def test_what_stands_out_is_kept_whatever_the_rate(fields, settings, expected):
    assert reason(item(**fields), sample_rate=0, **settings) == expected


def test_the_predicate_has_the_last_word():
    def from_shop(item):
        return item.service == "shop"

    assert reason(item(service="shop"), predicate=from_shop) is None
    assert reason(item(status="error"), predicate=from_shop) == "predicate"
    assert reason(item(service="shop"), predicate=from_shop, sample_rate=0) == "sampled_out"


def test_an_item_is_kept_when_the_predicate_raises(caplog):
    assert reason(item(), predicate=lambda item: item.run_tree[5]) is None
    assert "the predicate raised IndexError" in caplog.text


def test_the_predicate_can_be_named_in_the_environment(monkeypatch):
    monkeypatch.setenv("OTEL_RUNTREE_PREDICATE", "operator:not_")
    assert reason(item()) == "predicate"


@pytest.mark.parametrize("rate", [-0.1, 10, "half", "nan"])
def test_a_rate_that_is_no_share_is_refused(rate):
    with pytest.raises(SettingError, match="sample_rate"):
        reason(item(), sample_rate=rate)
