"""Sampling and redaction work in the sidecar as in `convert`, for every target."""

import pytest
from msgspec.structs import replace

from otel_runtree import convert
from otel_runtree.model.span import STATUS_ERROR
from otel_runtree.otlp.otlp_proto import encode_traces
from tests.drivers.live.agents import eventually, record, tools_of
from tests.drivers.sidecar.running import serving
from tests.sinks.otlp.receivers import receiving

SECRETS = "sk-proj-" + "a1B2c3D4" * 6, "ana@example.com", "ACC-12345678", "4111 1111 1111 1111", "(415) 555-2671"


def failed(span):
    return replace(span, status=STATUS_ERROR)


@pytest.mark.slow
def test_the_sample_is_the_one_that_convert_takes(tmp_path):
    spans = [span for n in range(1, 41) for span in (record(n, 1), failed(record(n, 2)) if n <= 5 else record(n, 2))]
    (tmp_path / "traces.pb").write_bytes(encode_traces(spans))
    expected = {item.id: item.to_dict() for item in convert(tmp_path / "traces.pb", sample_rate=0.3)}
    assert 5 < len(expected) < 40
    with serving(tmp_path, "--sample-rate", "0.3") as served:
        served.send(*spans)
        eventually(lambda: served.metric("traces_skipped_total", reason="sampled_out") == 40 - len(expected))
        assert served.stop() == 0
        assert served.items() == expected


@pytest.mark.slow
def test_a_late_failure_brings_back_the_whole_of_a_trace_that_was_left_out(tmp_path):
    with serving(tmp_path, "--sample-rate", "0") as served:
        served.send(record(1, 1), record(1, 2))
        eventually(lambda: served.metric("traces_skipped_total", reason="sampled_out"))
        served.send(failed(record(1, 3)))
        assert (served.item(1)["revision"], tools_of(served.item(1))) == (1, ["tool2", "tool3"])


@pytest.mark.slow
def test_a_predicate_is_named_on_the_command_line(tmp_path):
    (tmp_path / "choose.py").write_text("def long(item):\n    return len(item.run_tree) > 2\n")
    with serving(tmp_path, "--predicate", "choose:long") as served:
        served.send(record(1, 1), record(1, 2), record(2, 1), record(2, 2), record(2, 3))
        eventually(lambda: served.metric("traces_skipped_total", reason="predicate") == 1)
        assert [served.item(2)] == list(served.items().values())


def delivered(folder, result, *flags):
    """The item, and all that a folder, a backend and the log were given."""
    with (
        receiving("json") as backend,
        serving(folder, "--to", backend.url, "--otlp-protocol", "json", *flags) as served,
    ):
        served.send(record(1, 1), record(1, 2, result=result))
        eventually(lambda: len(backend.taken) == 2)
        return served.item(1), f"{served.item(1)} {backend.taken} {served.log()}"


@pytest.mark.slow
def test_secrets_are_masked_for_every_target(tmp_path):
    flags = "--redact-emails", "--redact-patterns", r"\bACC-\d{8}\b"
    flags += "--redact-phones-and-ibans", "--phone-regions", "US"
    item, given = delivered(tmp_path, f"Found {' and '.join(SECRETS)}", *flags)
    assert item["redactions"] == {"api_key": 1, "card": 1, "email": 1, "pattern": 1, "phone": 1}
    assert [secret for secret in SECRETS if secret in given] == []


@pytest.mark.slow
def test_content_is_withheld_from_every_target(tmp_path):
    item, given = delivered(tmp_path, "a room in Lisbon", "--no-content")
    assert (tools_of(item), "Lisbon" in given) == (["tool2"], False)
