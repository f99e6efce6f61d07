import random

import pytest

from otel_runtree.sinks import retry
from otel_runtree.sinks.base import Refused, Unavailable
from otel_runtree.sinks.lines import PipeClosed


def test_only_a_refusal_is_final():
    assert all(map(retry.is_retryable, [Unavailable("down"), OSError(), KeyError()]))
    assert not any(map(retry.is_retryable, [Refused("no"), PipeClosed()]))


@pytest.mark.parametrize(("failures", "longest"), [(1, 0.2), (2, 0.4), (5, 3.2), (8, 15), (10**6, 15)])
def test_the_pause_doubles_up_to_a_limit_with_jitter(failures, longest):
    pauses = {retry.backoff(failures) for _ in range(50)}
    assert longest / 2 <= min(pauses) < max(pauses) <= longest


def test_jitter_leaves_the_agents_random_numbers_alone():
    state = random.getstate()
    retry.backoff(1)
    assert random.getstate() == state


def test_retry_after_is_honoured_up_to_five_minutes():
    errors = [Unavailable("busy", 7), Unavailable("busy", 3600), Unavailable("down"), OSError()]
    assert list(map(retry.retry_after, errors)) == [7, 300, 0, 0]
