import pytest

from otel_runtree import RunTreeSpanProcessor
from tests.drivers.live.agents import Kept, tracer_with


@pytest.fixture
def kept():
    return Kept()


@pytest.fixture
def watch():
    """Makes a processor and its tracer, and shuts the processor down afterwards."""
    made = []

    def make(*targets, **settings):
        made.append(RunTreeSpanProcessor(*targets, **settings))
        return made[-1], tracer_with(made[-1])

    yield make
    for processor in made:
        processor.shutdown(200)
