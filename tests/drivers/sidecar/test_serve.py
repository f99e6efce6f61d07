import json
import socket
import sqlite3
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from otel_runtree.drivers.sidecar.addresses import Address, refuse_own_address, wanted_addresses
from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.model.settings import SettingError, resolve
from otel_runtree.otlp.otlp_proto import encode_traces
from tests.drivers.live.agents import eventually, items_in, record, tools_of
from tests.drivers.sidecar.running import ANY_PORTS, runtree, serving

# The real command, whose folder sink fails while a file of that name exists.
SABOTAGED = """
import os
from otel_runtree import Refused
from otel_runtree.cli import main
from otel_runtree.sinks.folder import FolderSink

write = FolderSink.write

def refuse():
    raise Refused("no \\x1b[31mthanks")

FolderSink.write = lambda self, trace: refuse() if os.path.exists("refuse") else write(self, trace)
main()
"""


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_open_and_retained_traces_outlive_a_kill(tmp_path):
    with serving(tmp_path) as first:
        first.send(record(1, 2), record(2, 1), record(2, 2))
        first.item(2)
        assert first.metric("open_traces") == 1
    with serving(tmp_path) as second:
        second.send(record(1, 1), record(2, 3))
        assert (tools_of(second.item(1)), second.item(1)["complete"]) == (["tool2"], True)
        assert tools_of(second.item(2, revision=2)) == ["tool2", "tool3"]
        second.send(record(2, 3))
        eventually(lambda: second.metric("traces_skipped_total", reason="nothing_new"))
        assert second.item(2)["revision"] == 2


@pytest.mark.slow
def test_sigterm_delivers_what_has_ended_and_keeps_the_rest(tmp_path):
    with serving(tmp_path, "--grace", "3600") as first:
        first.send(record(1, 1), record(1, 2), record(2, 2))
        assert first.stop() == 0
        assert list(first.items()) == [f"{1:032x}"]
    with serving(tmp_path, "--idle-timeout", "0.1") as second:
        assert (tools_of(second.item(2)), second.item(2)["complete"]) == (["tool2"], False)


def test_after_the_retention_a_new_span_is_a_part_and_a_resent_one_changes_nothing(tmp_path):
    def send_once_forgotten(*spans):
        with closing(sqlite3.connect(tmp_path / "state/journal.sqlite")) as journal:
            eventually(lambda: not journal.execute("SELECT 1 FROM traces").fetchall())
        served.send(*spans)

    with serving(tmp_path, "--retention", "0", "--gap-wait", "0.1") as served:
        served.send(record(1, 1), record(1, 2))
        whole = served.item(1)
        send_once_forgotten(record(1, 2), record(1, 3), record(1, 4))
        part = eventually(lambda: served.items().get(f"{1:032x}-{3:016x}"))
        assert (part["trace_id"], tools_of(part)) == (whole["id"], ["tool3", "tool4"])
        send_once_forgotten(record(1, 3))
        send_once_forgotten(*(record(1, number) for number in (1, 2, 3, 4)))
        assert (served.metric("dropped_total", reason="repeated"), served.metric("open_traces")) == (6, 0)
        assert served.items() == {whole["id"]: whole, part["id"]: part}


@pytest.mark.slow
def test_a_full_backlog_turns_senders_away_until_the_target_is_back(tmp_path):
    (tmp_path / "blocked").touch()
    flags = ["--to", "blocked/runs", "--max-backlog-mb", "0.0001"]
    with serving(tmp_path, *flags) as served:
        served.send(record(1, 1), record(1, 2))
        served.item(1)
        reply = eventually(lambda: (reply := served.post(b"")).status == 503 and reply)
        assert (reply.headers["Retry-After"], served.metric("backlog_items")) == ("1", 1)
        with pytest.raises(grpc.RpcError) as caught:
            served.call(encode_traces([record(2, 1)]))
        (detail,) = Status.FromString(dict(caught.value.trailing_metadata())["grpc-status-details-bin"]).details
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
        assert RetryInfo.FromString(detail.value).retry_delay.seconds == 1
    (tmp_path / "blocked").unlink()
    with serving(tmp_path, *flags) as served:
        eventually(lambda: items_in(tmp_path / "blocked/runs"))
        eventually(lambda: served.post(b"").status == 200)


@pytest.mark.slow
def test_what_is_refused_or_breaks_the_converter_is_listed_and_sent_again(tmp_path):
    broken, refused, unwanted = (f"{number:032x}" for number in (1, 2, 3))
    (tmp_path / broken).touch()
    (tmp_path / "refuse").touch()
    (tmp_path / "faults.py").write_text(
        "import os, sys\nkeep = lambda item: not os.path.exists(item.id) or sys.exit(1)"
    )
    with serving(tmp_path, "--predicate", "faults:keep", command=[sys.executable, "-c", SABOTAGED]) as served:
        served.send(*(record(trace, span) for trace in (1, 2, 3) for span in (1, 2)))
        eventually(lambda: served.metric("items_refused_total") == 2)
        assert served.metric("traces_skipped_total", reason="conversion_failed") == 1
        assert "no \\x1b[31mthanks" in runtree(tmp_path, "refused", "--state", "state", "--discard", unwanted).stdout
        (tmp_path / broken).unlink()
        (tmp_path / "refuse").unlink()
        listed = runtree(tmp_path, "refused", "--state", "state", "--json", "--retry").stdout.splitlines()
        assert [(row["id"], row["target"], row["cause"][:17]) for row in map(json.loads, listed)] == [
            (broken, None, "SystemExit: 1"),
            (refused, str(tmp_path / "runs"), "no \x1b[31mthanks"),
        ]
        eventually(lambda: served.items().keys() == {broken, refused})
        assert "nothing was refused" in runtree(tmp_path, "refused", "--state", "state").stderr


@pytest.mark.slow
def test_a_second_sidecar_on_the_same_state_or_port_is_refused(tmp_path):
    with serving(tmp_path) as served:
        clashes = {
            "in use by another": ["--state", "state"],
            "cannot listen for gRPC": ["--grpc", served.grpc_address],
            "cannot listen for HTTP": ["--http", served.url.removeprefix("http://")],
        }
        for words, flags in clashes.items():
            done = runtree(tmp_path, "serve", *ANY_PORTS, *flags)
            assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_listening_beyond_loopback_takes_a_token_or_a_flag():
    with pytest.raises(SettingError, match="--allow-unauthenticated"):
        wanted_addresses(SidecarSettings(grpc="[::]:4317"))
    for permission in {"token": "secret"}, {"allow_unauthenticated": True}:
        wanted = wanted_addresses(SidecarSettings(grpc="off", http="0.0.0.0:1", **permission))
        assert wanted == {"http": Address("0.0.0.0", 1)}


@pytest.mark.slow
def test_a_target_that_is_our_own_address_is_refused(tmp_path):
    port = unused_port()
    done = runtree(tmp_path, "serve", "--grpc", "off", "--http", f":{port}", "--to", f"otlp+http://localhost:{port}")
    assert (done.returncode, "own address" in done.stderr) == (2, True)
    with pytest.raises(SettingError, match="own address"):
        refuse_own_address(["otlp+grpc://127.0.0.1"], [Address("0.0.0.0", 4317)])
    refuse_own_address(["otlp+grpc://127.0.0.2:4317", "otlp+grpc://127.0.0.1:1"], [Address("127.0.0.1", 4317)])


@pytest.mark.parametrize("text", ["4317x", "127.0.0.1", "127.0.0.1:70000", "http://127.0.0.1:4318"])
def test_a_malformed_address_is_named(text):
    with pytest.raises(SettingError, match="write HOST:PORT"):
        wanted_addresses(SidecarSettings(http=text))


def test_each_set_of_targets_has_a_default_state_of_its_own():
    first, same, other = (resolve(SidecarSettings, {"to": to}).state_folder for to in (["a", "b"], ["b/", "a"], ["a"]))
    assert first == same != other


@pytest.mark.slow
def test_our_own_export_is_noticed_when_a_relay_sends_it_back(tmp_path):
    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = served.post(self.rfile.read(int(self.headers["Content-Length"])), Content_Encoding="gzip")
            self.send_response(reply.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:  # noqa: SIM117
        with serving(tmp_path, "--to", f"otlp+http://127.0.0.1:{relay.server_port}") as served:
            served.send(record(1, 1), record(1, 2))
            relay.handle_request()
            assert served.metric("dropped_total", reason="loop") == 2
            assert (served.metric("received_total"), "leads back to it" in served.log()) == (2, True)
