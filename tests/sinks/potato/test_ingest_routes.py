"""The sinks' side of Potato's ingest routes. `integration/test_potato.py` holds them against the real server."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from msgspec.structs import replace

from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item_parts import Turn
from otel_runtree.sinks.base import Refused, Unavailable
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import open_sink
from tests.potato_items import ROOT, SCOUT, TOOL, TRACE_ID, delegation

KEY = "open-sesame"
OTLP = "otlp+http://{}/api/traces/otel"
WEBHOOK = "potato+http://{}"
both_routes = pytest.mark.parametrize("route", [WEBHOOK, OTLP])


class Ingest(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.paths.append(self.path)
        spans = body["resourceSpans"][0]["scopeSpans"][0]["spans"] if "resourceSpans" in body else None
        item_id = spans[0]["traceId"] if spans else body["id"]
        if server.answer:
            status, answer = server.answer
        elif self.headers["Authorization"] != f"Bearer {KEY}":
            status, answer = 401, self.headers["Authorization"] or ""
        elif item_id in server.items:
            status, answer = (200, '{"ingested": 0}') if spans else (500, '{"error": "Failed to inject trace"}')
        else:
            server.items[item_id] = spans or body
            status, answer = 200, '{"status": "accepted", "ingested": 1}'
        if not server.hangs_up:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(answer.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def potato():
    with HTTPServer(("127.0.0.1", 0), Ingest) as server:
        server.items, server.paths, server.answer, server.hangs_up = {}, [], None, False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def sender(potato, route=WEBHOOK, key=KEY, memory=None):
    sink = open_sink(route.format(f"127.0.0.1:{potato.server_port}"), SinkSettings(potato_api_key=key), memory)
    return lambda item: sink.write(FinishedTrace(item))


def fails_for_good(send, item):
    for _ in range(2):
        with pytest.raises(Unavailable):
            send(item)
    with pytest.raises(Refused) as refusal:
        send(item)
    return str(refusal.value)


@pytest.mark.parametrize("path", ["", "/", "/api/traces/webhook"])
def test_the_webhook_gets_the_item_as_it_is(potato, path):
    sender(potato, f"{WEBHOOK}/team{path}")(delegation())
    assert potato.paths == ["/team/api/traces/webhook?format=generic"]
    assert potato.items == {TRACE_ID: delegation().to_dict()}


@both_routes
def test_a_revision_is_sent_only_when_its_turns_changed(potato, route):
    send = sender(potato, route)
    for item in [delegation(), delegation(), delegation(revision=2, duration_ms=5), delegation("A hat.", revision=3)]:
        send(item)
    assert list(potato.items) == [TRACE_ID, f"{TRACE_ID}-r2"]
    assert len(potato.paths) == 2


def test_a_journal_carries_the_record_over_a_restart(potato):
    journal = {}
    sender(potato, memory=journal)(delegation())
    sender(potato, memory=journal)(delegation(revision=2))
    sender(potato, memory=journal)(delegation("A hat.", revision=3))
    assert len(potato.paths) == 2
    assert potato.items[f"{TRACE_ID}-r2"]["trace_id"] == TRACE_ID


@both_routes
def test_a_second_conversion_adds_nothing_and_does_not_fail(potato, route):
    for answer in ["A coat.", "A coat.", "A hat.", "A coat."]:
        sender(potato, route)(delegation(answer))
    assert list(potato.items) == [TRACE_ID, f"{TRACE_ID}-r2"]


def test_a_new_project_at_the_same_address_gets_the_items_again(potato):
    sender(potato)(delegation())
    potato.items.clear()
    sender(potato)(delegation())
    assert list(potato.items) == [TRACE_ID]


def test_delivery_needs_no_writable_home(potato, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    send = sender(potato)
    send(delegation())
    send(delegation())
    assert len(potato.paths) == len(potato.items) == 1


@both_routes
def test_a_lost_answer_does_not_make_the_retry_a_failure(potato, route):
    send, potato.hangs_up = sender(potato, route), True
    with pytest.raises(Unavailable):
        send(delegation())
    potato.hangs_up = False
    send(delegation())
    assert list(potato.items) == [TRACE_ID]


@both_routes
def test_an_id_that_someone_else_sent_is_not_taken_for_delivered(potato, route):
    potato.items[TRACE_ID] = {}
    assert "did not store" in fails_for_good(sender(potato, route), delegation())


def test_a_potato_that_is_down_is_waited_for_without_limit():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        sink = open_sink(WEBHOOK.format(f"127.0.0.1:{unused.getsockname()[1]}"), SinkSettings(), {})
        for _ in range(10):
            with pytest.raises(Unavailable, match="no answer"):
                sink.write(FinishedTrace(delegation()))


def test_a_potato_that_keeps_failing_is_given_up_on(potato):
    potato.answer = 500, "<h1>Internal Server Error</h1>"
    assert "500" in fails_for_good(sender(potato), delegation())


@both_routes
def test_a_wrong_key_is_named_but_not_shown(potato, route):
    with pytest.raises(Refused, match="OTEL_RUNTREE_POTATO_API_KEY") as refusal:
        sender(potato, route, key="wrong-secret")(delegation())
    assert "wrong-secret" not in str(refusal.value)


@pytest.mark.parametrize(("answer", "advice"), [((404, ""), "trace_ingestion"), ((200, "<html>"), "check the address")])
def test_a_wrong_address_is_refused(potato, answer, advice):
    potato.answer = answer
    with pytest.raises(Refused, match=advice):
        sender(potato)(delegation())


def test_what_the_webhook_would_reject_is_renamed(potato):
    send = sender(potato)
    for item_id in ["a/b", "a_b", "é" * 300]:
        send(delegation(id=item_id, extra={"steps": 8}))
    assert len(potato.items) == 3
    for sent_id, sent in potato.items.items():
        assert "/" not in sent_id
        assert len(sent_id.encode()) < 200
        assert (sent["original_steps"], "steps" in sent) == (8, False)


def otlp_spans(potato, item):
    sender(potato, OTLP)(item)
    [spans] = potato.items.values()
    assert spans == sorted(spans, key=lambda span: int(span["startTimeUnixNano"]))
    for span in spans:
        span["keys"] = {pair["key"]: next(iter(pair["value"].values())) for pair in span["attributes"]}
    return spans


def said(spans):
    order = ["input.value", "gen_ai.completion", "output.value", "tool.input", "tool.output"]
    return [span["keys"][key] for span in spans for key in order if span["keys"].get(key)]


def test_the_otlp_route_gets_one_span_per_run_in_the_order_of_the_turns(potato):
    spans = otlp_spans(potato, delegation())
    children = [[span["name"] for span in spans if span["parentSpanId"] == parent] for parent in ["", ROOT, SCOUT]]
    assert children == [["What should I wear?"], ["chat", "scout", "chat"], ["chat", "forecast", "chat"]]
    assert said(spans)[2:] == ['scout(task="weather")', 'city="Oslo"', "Snow.", "It snows.", "Take a coat."]
    by_id = {span["spanId"]: span for span in spans}
    assert list(by_id[ROOT]["keys"]) == list(by_id[SCOUT]["keys"]) == ["input.value"]
    assert by_id[TOOL]["parentSpanId"] == SCOUT
    assert sum(int(count) for span in spans for key, count in span["keys"].items() if "usage" in key) == 100


def test_turns_keep_their_order_when_one_run_speaks_around_another(potato):
    item = delegation()
    turns = [replace(turn, run_id="run-lead") if turn.agent_id != "scout" else turn for turn in item.conversation]
    turns.append(Turn(run_id="run-lead", speaker="Environment", step_type="error", text="Out of time."))
    spans = otlp_spans(potato, replace(item, conversation=turns))
    assert said(spans)[-4:] == ["Snow.", "It snows.", "Take a coat.", "Error: Out of time."]


def test_an_item_with_no_tree_still_shows_its_turns(potato):
    spans = otlp_spans(potato, delegation(run_tree=[]))
    assert spans[0]["name"] == "What should I wear?"
    assert len(said(spans)) == 7
