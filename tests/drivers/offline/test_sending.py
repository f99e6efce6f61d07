import pytest

from otel_runtree.drivers.offline import sending
from otel_runtree.sinks import retry
from otel_runtree.sinks.base import Refused, Unavailable


class Scripted:
    def __init__(self, *errors):
        self.errors, self.taken = list(errors), []

    def write(self, trace):
        if self.errors:
            raise self.errors.pop(0)
        self.taken.append(trace)


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(sending.time, "sleep", (slept := []).append)
    return slept


def send_three(sink):
    said = []
    sender = sending.Sender("target", sink, said.append)
    for trace in "abc":
        sender.send(trace)
    return sink.taken, said, sender.failed


def test_a_short_outage_is_waited_out_for_as_long_as_the_target_asks(pauses):
    assert send_three(Scripted(Unavailable("busy", 7), Unavailable("busy", 3600))) == (["a", "b", "c"], [], 0)
    assert pauses == [7, 300]


def test_a_target_that_stays_down_is_given_up_with_one_message(pauses):
    assert send_three(Scripted(*[Unavailable("down")] * 99)) == ([], ["down"], 3)
    assert len(pauses) == retry.COMMAND_ATTEMPTS - 1


def test_a_refusal_costs_one_item_and_is_said_once(pauses):
    assert send_three(Scripted(Refused("no"), Refused("no"))) == (["c"], ["no"], 2)
    assert pauses == []


def test_any_exception_is_retried_as_the_sink_protocol_promises(pauses):
    assert send_three(Scripted(OSError("no route"), KeyError())) == (["a", "b", "c"], [], 0)
    assert 0.1 <= pauses[0] <= 0.2 <= pauses[1] <= 0.4


def test_each_item_has_all_its_attempts(pauses):
    outage = [Unavailable("down")] * (retry.COMMAND_ATTEMPTS - 1)
    assert send_three(Scripted(*outage, Refused("no"), *outage)) == (["b", "c"], ["no"], 1)
