import pytest

from otel_runtree.analysis.display import figures
from otel_runtree.model.item_parts import Usage


@pytest.mark.parametrize(
    ("ms", "shown"),
    [(None, ""), (0.2, "<1 ms"), (812.4, "812 ms"), (999.7, "1.0 s"), (59_990, "1m 00s"), (7_380_000, "2h 03m")],
)
def test_a_duration_takes_the_unit_that_fits(ms, shown):
    assert figures.duration(ms) == shown


def test_what_is_unknown_never_reads_as_zero():
    assert figures.duration(float("inf")) == ""
    assert (figures.tokens(Usage()), figures.tokens(Usage(input_tokens=0))) == ("", "0 → ?")
    assert (figures.dollars(Usage()), figures.dollars(Usage(cost_usd=0.00001))) == ("", "<$0.0001")


def test_a_cost_that_lacks_calls_says_so():
    assert figures.dollars(Usage(cost_usd=1234.5, unpriced_calls=1)) == "$1,234.50+"
