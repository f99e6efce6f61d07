from hypothesis import given
from hypothesis import strategies as st

from otel_runtree.review.outline import outline
from tests.review.items import item, run, team

names = st.sampled_from("abcdef")


def test_children_follow_their_parent():
    rows = [(row.run.name, row.kind, row.depth) for row in outline(team())]
    assert rows == [
        ("lead", "agent", 0),
        ("scout", "agent", 1),
        ("look", "tool", 2),
        ("clerk", "agent", 1),
        ("book", "tool", 2),
    ]


@given(st.lists(st.tuples(names, st.none() | names)))
def test_any_graph_gives_each_run_once_and_skips_no_level(pairs):
    runs = [run(name, parent) for name, parent in pairs]
    rows = outline(item(runs=runs))
    assert sorted(id(row.run) for row in rows) == sorted(map(id, runs))
    depths = [-1, *(row.depth for row in rows)]
    assert all(row.depth <= above + 1 for row, above in zip(rows, depths, strict=False))
