"""The item of a generated run is right, or it warns. The oracle is the run itself."""

import random

import pytest

from otel_runtree.model.span import Trace
from tests.builders import TRACE_ID, builder, codes
from tests.generated import disturbances
from tests.generated.recorders import DIALECTS, record
from tests.generated.runs import faults, generate
from tests.slow import mostly_slow

DISTURBANCES = disturbances.IDS_AND_CLOCKS | disturbances.MOVED_CONTENT | disturbances.OTHERS
BUILDER = builder()
TRUE_WARNINGS = {"uncertain_order", "uncertain_pairing", "unpaired_call", "unread_content"}


def recording(seed):
    chance = random.Random(seed)
    dialect, other = chance.sample(sorted(DIALECTS), 2)
    top = generate(seed, widest=chance.choice([6, 6, 6, 200]))
    return top, record(top, dialect, seed, second=chance.choice([None, other]), is_nested=chance.random() < 0.5)


@pytest.mark.parametrize("seed", range(60))
def test_a_generated_run_is_right_with_no_warning(seed):
    top, spans = recording(seed)
    item = BUILDER.build(Trace(TRACE_ID, spans)).item
    assert (list(faults(item, top)), codes(item)) == ([], set())


@pytest.mark.parametrize("disturbance", mostly_slow(DISTURBANCES))
def test_a_disturbed_run_is_right_or_warns_and_is_nearly_always_right(disturbance):
    wrong = 0
    for seed in range(30):
        top, spans = recording(seed)
        item = BUILDER.build(Trace(TRACE_ID, DISTURBANCES[disturbance](spans))).item
        found = list(faults(item, top))
        assert not found or codes(item) & TRUE_WARNINGS, (seed, found)
        wrong += bool(found)
    assert wrong <= 3


@pytest.mark.parametrize("dialect", DIALECTS)
def test_two_hundred_parallel_calls_are_right_when_doubled_and_without_ids(dialect):
    top = next(run for run in map(generate, range(999)) if max(len(step.calls) for step in run.steps) > 190)
    spans = disturbances.no_call_ids(record(top, dialect, 1, second="genai" if dialect != "genai" else "mlflow"))
    assert list(faults(BUILDER.build(Trace(TRACE_ID, spans)).item, top)) == []
