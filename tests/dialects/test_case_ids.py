"""A run's case, wherever it is recorded, and through our own exports."""

from collections import Counter

from otel_runtree.analysis.exports import tables
from otel_runtree.analysis.exports.atif import trajectory
from otel_runtree.model.span import Origin
from otel_runtree.tree.sessions import join_session
from tests.builders import agent, assistant, llm, user
from tests.dialects.test_prompt_versions import build, export
from tests.sources.examples import items_of


def played(attributes=None, **fields):
    root = agent("desk", None, 0, 100, attributes or {}, **fields)
    return [root, llm(root, 10, 90, [user("Hi")], assistant("Hello."), **fields)]


def test_a_number_or_a_resource_attribute_names_the_case():
    assert build(*played({"runtree.case.id": 7})).case_id == "7"
    assert build(*played(origin=Origin(resource={"runtree.case.id": "x"}))).case_id == "x"


def test_our_exports_carry_the_case(tmp_path):
    item = build(*(spans := played({"runtree.case.id": "x", "runtree.case.attempt": "1a"})))
    copies = [*items_of(tmp_path, trajectory(item, Counter())), build(*export(spans, content=False))]
    assert [(copy.case_id, copy.case_attempt) for copy in copies] == [("x", "1a")] * 2
    assert dict(tables.rows(item))["items"]["case_id"] == "x"


def test_a_session_has_a_case_only_if_its_traces_name_no_other():
    x, y, unnamed = (
        build(*played(name and {"runtree.case.id": name}, trace_id=digit * 32))
        for name, digit in (("x", "1"), ("y", "2"), (None, "3"))
    )
    assert (join_session("s", [unnamed, x]).case_id, join_session("s", [x, y]).case_id) == ("x", None)
