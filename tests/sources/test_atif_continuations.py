import gzip
import json

import pytest

from otel_runtree import convert
from tests.builders import turns

QUESTION = {"source": "user", "message": "Weather?"}
SUMMARY = {"source": "user", "message": "So far: clouds.", "is_copied_context": True}


def write(path, *steps, reference=None, **more):
    raw = {"schema_version": "ATIF-v1.7", "agent": {"name": "a", "model_name": "gpt-4.1-mini"}, "steps": steps}
    content = json.dumps(raw | {"continued_trajectory_ref": reference} | more).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def reply(text):
    return {"source": "agent", "message": text, "metrics": {"prompt_tokens": 100, "completion_tokens": 1}}


@pytest.mark.parametrize("name", ["{}.json", "run-1.{}.json", "{}.json.gz"])
@pytest.mark.parametrize("ids", [{}, {"trajectory_id": "ab" * 16}])
def test_the_parts_are_one_item_however_they_are_named(tmp_path, name, ids):
    first, second, third = (tmp_path / name.format(part) for part in ("t", "t.cont-1", "t.cont-2"))
    copied = QUESTION | {"is_copied_context": True}
    write(first, QUESTION, reply("One."), reference="t.cont-1.json", **ids)
    write(second, copied, SUMMARY, reply("Two."), reference="t.cont-2.json", **ids)
    write(third, copied, reply("Rain."), **ids)
    [item] = convert(first)
    assert [text for _, text in turns(item)] == ["Weather?", "One.", "So far: clouds.", "Two.", "Rain."]
    assert [text for kind, text in turns(item) if kind == "user"] == ["Weather?"]
    assert (item.usage.input_tokens, item.warnings) == (300, [])
    for paths in ([tmp_path], [first, second, third], [third, second, first]):
        assert list(convert(*paths)) == [item]


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("../other.json", "outside"),
        ("{top}/other.json", "outside"),
        ("link.json", "outside"),
        ("gone.json", "not beside"),
        ("notes.json", "not a trajectory"),
        ("a\0b", "not read"),
        ("t.json", "leads back"),
    ],
)
def test_a_reference_that_cannot_be_followed_is_a_warning(tmp_path, reference, cause):
    path = write(tmp_path / "run/t.json", QUESTION, reply("One."), reference=reference.format(top=tmp_path))
    (tmp_path / "run/link.json").symlink_to(write(tmp_path / "other.json", reply("Private.")))
    (tmp_path / "run/notes.json").write_text("[1]")
    [item] = convert(path)
    [warning] = item.warnings
    assert (item.usage.input_tokens, warning.code, cause in warning.message) == (100, "continued_elsewhere", True)


def test_parts_that_name_each_other_are_both_kept(tmp_path):
    write(tmp_path / "a.json", QUESTION, reply("One."), reference="b.json")
    write(tmp_path / "b.json", QUESTION, reply("Two."), reference="a.json")
    assert [item.usage.input_tokens for item in convert(tmp_path)] == [100, 100]


@pytest.mark.parametrize("other", ["t.json", "t.json.gz"])
def test_a_run_with_a_prefix_does_not_take_the_continuation_of_a_run_without(tmp_path, other):
    path = write(tmp_path / "run-1.t.json", QUESTION, reply("One."), reference="t.cont-1.json")
    write(tmp_path / other, QUESTION, reply("Other."), reference="t.cont-1.json")
    write(tmp_path / "t.cont-1.json", reply("The other's end."))
    [item] = convert(path)
    assert [text for _, text in turns(item)] == ["Weather?", "One."]
    assert [warning.code for warning in item.warnings] == ["continued_elsewhere"]
    assert sorted(item.usage.input_tokens for item in convert(tmp_path)) == [100, 200]


def test_a_reference_may_have_the_prefix_itself(tmp_path):
    path = write(tmp_path / "t.t.json", QUESTION, reply("One."), reference="t.t.cont-1.json")
    write(tmp_path / "t.t.cont-1.json", reply("Two."))
    assert [item.usage.input_tokens for item in convert(path)] == [200]
