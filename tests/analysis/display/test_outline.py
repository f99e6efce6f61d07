from otel_runtree.analysis.display.outline import outline
from tests.analysis.display.items import team


def test_children_follow_their_parent():
    rows = [(row.run.name, row.kind, row.depth) for row in outline(team())]
    assert rows == [
        ("lead", "agent", 0),
        ("scout", "agent", 1),
        ("look", "tool", 2),
        ("clerk", "agent", 1),
        ("book", "tool", 2),
    ]
