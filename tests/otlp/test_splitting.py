import io
import json
import random

import pytest
from msgspec.structs import replace

from otel_runtree.model.span import Event, Origin
from otel_runtree.otlp import otlp_json, otlp_proto, splitting
from tests.drivers.live.agents import ROOT, record
from tests.drivers.sidecar.running import as_protobuf

ENCODINGS = [(otlp_proto, splitting.protobuf_pieces), (otlp_json, splitting.json_pieces)]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, value in {"_PIECE_BYTES": 1001, "_WHOLE_JSON_BYTES": 0, "_MAX_VALUES_IN_PIECE": 2000}.items():
        monkeypatch.setattr(splitting, name, value)


def cut(cutter, body, limit=1000, signal="spans"):
    return list(cutter(io.BytesIO(body), signal, limit))


@pytest.mark.parametrize(("codec", "cutter"), ENCODINGS)
def test_the_pieces_hold_the_records_of_the_whole(codec, cutter):
    origins = [Origin({"service.name": f"s{n // 2}"}, f"scope{n}", "1", {"a": n}, "urn:r", "urn:s") for n in range(4)]
    spans = [replace(record(1, n, result='é"\\,{' * n * 40), origin=origins[n % 4]) for n in range(1, 30)]
    body = codec.encode_traces(spans)
    found = cut(cutter, body)
    assert len(found) > 10
    assert [span for piece in found for span in codec.decode_traces(piece).records] == codec.decode_traces(body).records


@pytest.mark.parametrize(("codec", "cutter"), ENCODINGS)
def test_log_records_are_cut_too(codec, cutter):
    line = (ROOT / "tests/corpus/captures/openai-otel-logs/logs.jsonl").read_bytes().splitlines()[0]
    body = line if codec is otlp_json else as_protobuf(json.loads(line))
    found = [log for piece in cut(cutter, body, signal="logs") for log in codec.decode_logs(piece).records]
    assert found == codec.decode_logs(body).records != []


@pytest.mark.parametrize(("codec", "cutter"), ENCODINGS)
def test_too_many_records_or_values_are_refused(codec, cutter):
    with pytest.raises(splitting.RequestTooLarge, match="may hold 4 spans"):
        cut(cutter, codec.encode_traces([record(1, n) for n in range(1, 6)]), 4)
    with pytest.raises(splitting.RequestTooLarge, match="2,000 values"):
        cut(cutter, codec.encode_traces([replace(record(1, 1), events=[Event("a")] * 3000)]))


def test_damaged_protobuf_is_refused_exactly_if_the_library_refuses_it():
    def records(bodies):
        try:
            return [span for body in bodies() for span in otlp_proto.decode_traces(body).records]
        except ValueError:
            return None

    whole = otlp_proto.encode_traces([record(1, n) for n in range(1, 4)])
    for end in random.Random(0).sample(range(len(whole)), 100):
        body = whole + whole[:end]
        assert records(lambda: cut(splitting.protobuf_pieces, body)) == records(lambda: [body])  # noqa: B023


@pytest.mark.parametrize("value", ["é🙂" * 200_000, b"x" * 1_200_000, ["a" * 1_200_000]], ids=["text", "bytes", "list"])
def test_a_huge_attribute_is_read_like_any_other(value):
    span = record(1, 2, result=value)
    assert otlp_proto.decode_traces(otlp_proto.encode_traces([span])).records == [span]
