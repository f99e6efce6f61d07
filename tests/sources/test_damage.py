"""Whatever is done to a file, it gives valid items and clear messages."""

import copy
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_runtree import convert
from otel_runtree.otlp import otlp_json, otlp_proto
from tests.slow import mostly_slow
from tests.sources.examples import CORPUS, HAND_WRITTEN, PAYLOAD, agent_run, flat_rows, jaeger_download, lines, request

SPANS = agent_run(list=[1, {"a": "x"}])
LOGS = json.loads((CORPUS / "captures/openai-otel-logs-legacy/logs.jsonl").read_bytes().splitlines()[0])
del LOGS["resourceLogs"][0]["scopeLogs"][0]["logRecords"][2:]
TIMED_RUN = PAYLOAD["runs"][0] | {
    "start_time": "2027-01-01T00:00:00",
    "end_time": "2027-01-01T00:00:01",
    "trace_id": "t",
}
DOCUMENTS = {
    "otlp": request(SPANS),
    "logs": LOGS,
    "tempo": {"batches": request(SPANS)["resourceSpans"]},
    "flat": flat_rows(SPANS),
    "jaeger": jaeger_download(SPANS),
    "flat runs": PAYLOAD,
    "nested runs": TIMED_RUN | {"child_runs": PAYLOAD["runs"][1:4]},
    "item": HAND_WRITTEN | {"metadata_table": [{"Property": "a", "Value": 1}], "tags": ["t"], "duration_ms": 1.5},
}
PROTO = otlp_proto.encode_traces(SPANS)
FILES = {name: lines(value) for name, value in DOCUMENTS.items()} | {
    "indented": json.dumps([request(SPANS)] * 2, indent=1).encode(),
    "protobuf": PROTO * 2,
    "framed": (len(PROTO).to_bytes(4) + PROTO) * 2,
    "gzip": gzip.compress(lines(request(SPANS)), mtime=0),
    "utf-16": json.dumps(request(SPANS)).encode("utf-16"),
}
ODD = [None, True, 0, -1, 2**64, 10**400, 1e308, float("nan"), "", "0", "\ud83d", "\x00", "../x", "1e99", [], [[]], {}]
VALUES = st.recursive(
    st.sampled_from(ODD) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["id", "key", "value", "values", "intValue", "arrayValue", "span_id"]), inner, max_size=2
        )
    ),
    max_leaves=3,
)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def check(folder, content):
    (folder / "f").write_bytes(content)
    problems = []
    for item in convert(folder / "f", on_error=problems.append):
        plain = json.loads(item.to_json())
        json.dumps(plain, ensure_ascii=False, allow_nan=False).encode()
        ids = [run["id"] for run in plain["run_tree"]]
        assert len(set(ids)) == len(ids)
        assert plain["run_tree"][0]["parent_id"] is None
        assert all(run["parent_id"] in ids[:at] for at, run in enumerate(plain["run_tree"]) if at)
        assert all(turn["run_id"] in ids and turn["speaker"] and turn["step_type"] for turn in plain["conversation"])
    assert all(problem.cause and "could not be converted" not in problem.cause for problem in problems), problems


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damage")


@pytest.mark.parametrize("name", mostly_slow(DOCUMENTS))
@given(st.data())
def test_values_of_the_wrong_type_or_from_another_place(folder, name, data):
    document = copy.deepcopy(DOCUMENTS[name])
    places = list(slots(document))
    place = st.integers(0, len(places) - 1).map(places.__getitem__)
    # A value from elsewhere in the file makes cycles, self-parents and repeated ids.
    borrowed = place.map(lambda slot: copy.deepcopy(slot[0][slot[1]]))
    for _ in range(data.draw(st.integers(1, 4))):
        holder, key = data.draw(place)
        holder[key] = data.draw(VALUES | borrowed)
    body = json.dumps(document).encode()
    check(folder, body)
    try:
        spans = otlp_json.decode_traces(body).records
    except ValueError:
        return
    if name != "logs":
        assert len(otlp_proto.decode_traces(otlp_proto.encode_traces(spans)).records) == len(spans)


@pytest.mark.parametrize("name", FILES)
@given(st.data())
def test_bytes_cut_out_or_overwritten(folder, name, data):
    content = FILES[name]
    start = data.draw(st.integers(0, len(content)))
    length = data.draw(st.sampled_from([0, 1, 2, 30, len(content)]))
    check(folder, content[:start] + data.draw(st.binary(max_size=2)) + content[start + length :])
