"""The backfill example on a real Ray cluster of one machine, in a network that has only loopback."""

import gzip
import json
import os
import random
import subprocess
import sys
import tempfile

import pytest
import zstandard

from integration.environments import ROOT, environment
from tests.sources.examples import CORPUS

RECORDINGS = [folder for group in ("captures", "situations", "support-desk") for folder in (CORPUS / group).glob("*/")]
DAYS = 4
# The kernel ends all of Ray's processes with the first process of the PID namespace.
ISOLATED = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
CLUSTER = """
ip link set lo up
# Without this file, Ray asks the clouds' metadata servers where it runs, even with its usage statistics off.
echo "provider: {type: local}" > ~/ray_bootstrap_config.yaml
ray get-auth-token --generate > /dev/null
ray start --head --node-ip-address=127.0.0.1 --include-dashboard=false --disable-usage-stats \
    --num-cpus=2 --object-store-memory=500000000
RAY_ADDRESS=auto python "$@"
"""


def json_lines(requests):
    return b"".join(request + b"\n" for request in requests)


def zstd_frames(requests):
    frames = map(zstandard.compress, requests)
    return b"".join(len(frame).to_bytes(4) + frame for frame in frames)


FORMATS = {
    "plain.jsonl": json_lines,
    "gzipped.json.gz": lambda requests: gzip.compress(json_lines(requests)),
    "framed.otlp": zstd_frames,
}


def single_requests(file):
    """A request for each span or log record in the file."""
    signals = {"traces.jsonl": ("Spans", "spans"), "logs.jsonl": ("Logs", "logRecords")}
    signal, key = signals[file.name]
    for line in file.read_bytes().splitlines():
        for resource in json.loads(line).get(f"resource{signal}", ()):
            for scope in resource.get(f"scope{signal}", ()):
                for record in scope.get(key, ()):
                    alone = resource | {f"scope{signal}": [scope | {key: [record]}]}
                    yield json.dumps({f"resource{signal}": [alone]}).encode()


def scatter(folder):
    """Deal the corpus's spans and log records at random into a dozen files, so that each trace is in many."""
    files = [
        file for recording in RECORDINGS for name in ("traces", "logs") for file in recording.glob(f"{name}.jsonl")
    ]
    requests = [request for file in sorted(files) for request in single_requests(file)]
    random.Random(0).shuffle(requests)
    paths = [folder / f"day={day}" / name for day in range(DAYS) for name in FORMATS]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(FORMATS[path.name](requests[number :: len(paths)]))


@pytest.mark.timeout(900)
def test_the_items_from_ray_equal_those_of_convert(tmp_path):
    programs = environment("ray", "ray[data]==2.61.0", with_project=True)
    scatter(source := tmp_path / "otlp")
    command = [sys.executable, "-m", "otel_runtree", "convert", source]
    expected = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    (source / "torn.jsonl").write_text('{"resourceSpans": [')

    # Ray keeps its sockets in this folder, and the path of a socket must be short.
    with tempfile.TemporaryDirectory() as home:
        variables = {"PATH": f"{programs}:{os.environ['PATH']}", "HOME": home, "RAY_TMPDIR": home}
        # Despite its name, the second keeps Ray on loopback on Linux too, and from looking for its public address.
        variables |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        # Ray lowers its workers' priority, so beside other tests they would hardly run.
        variables |= {"RAY_worker_niceness": "0"}
        example = [ROOT / "examples/backfill/backfill.py", source, tmp_path / "runs"]
        done = subprocess.run(
            [*ISOLATED, "sh", "-ec", CLUSTER, "sh", *example], env=variables, capture_output=True, text=True
        )

    assert done.returncode == 0, done.stderr
    written = [line for file in (tmp_path / "runs").iterdir() for line in file.read_bytes().splitlines()]
    assert len(expected) >= len(RECORDINGS) > 50
    assert sorted(written) == sorted(expected)
    assert "torn.jsonl: <content>:1: " in done.stderr
