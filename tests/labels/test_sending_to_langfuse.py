"""The server here follows Langfuse 4.16's source. A key names its project before the first dash."""

import base64
import json
import shutil
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from otel_runtree import Item, convert
from otel_runtree.labels.store import Answer
from otel_runtree.labels.targets import langfuse, sending
from otel_runtree.model.item_parts import SourceIds
from tests.labels.stores import backend, command, judge_file, labels, save_answers
from tests.potato_items import TRACE_ID, delegation
from tests.sources.test_langfuse import TRACE_ROW, observation

TRACE, CALL = "0b7e5c1a-92d4-4f6b-8a31-5e2c7d9f0a14", "6f1d2e3c-4b5a-4c79-9e80-1a2b3c4d5e6f"


class Server:
    def __init__(self):
        self.scores, self.deleted, self.refusals = [], [], {"POST": [], "DELETE": []}
        self.has_forgotten = False

    def __call__(self, request):
        if request.method == "GET":
            key = base64.b64decode(request.headers["authorization"].split()[1]).decode().partition(":")[0]
            return 200, {}, json.dumps({"data": [{"id": key.partition("-")[0]}]}).encode()
        if self.refusals[request.method] and (refusal := self.refusals[request.method].pop(0)):
            return refusal
        if request.method == "POST":
            self.scores.append(json.loads(request.body))
        else:
            self.deleted.append(request.path.rpartition("/")[2])
        return 202

    def has(self, *keys):
        """Deletions are queued, so they also remove a later score with the same id."""
        merged = {}
        for number, score in enumerate(self.scores):
            first = merged.setdefault(key := number if self.has_forgotten else score["id"], score)
            merged[key] = first | score | {name: first.get(name) for name in ("traceId", "environment")}
        return [tuple(map(score.get, keys)) for score in merged.values() if score["id"] not in self.deleted]

    def send(self, folder, *flags, key="pk"):
        return labels(folder, "--to", "langfuse+" + self.address.replace("://", f"://{key}:sk-secret@"), *flags)


@pytest.fixture
def server():
    with backend(server := Server()) as (server.address, _):
        yield server


class Later(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(UTC) + timedelta(days=61)


@pytest.fixture
def old_scores(server, monkeypatch):
    """Every score is so old that the server has forgotten its first request."""
    server.has_forgotten = True
    monkeypatch.setattr(langfuse, "datetime", Later)


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(sending, "time", SimpleNamespace(sleep=(waits := []).append))
    return waits


def limited(seconds):
    return 429, {"Retry-After": str(seconds)}, b"Rate limit exceeded"


def answer(folder, **verdicts):
    for name, verdict in verdicts.items():
        save_answers(folder, name, delegation(), [Answer("verdict", verdict)])


def exported(tmp_path, *flags, traces=(TRACE,), call=CALL, **fields):
    """A folder of items from an export of Langfuse."""
    downloads = [
        TRACE_ROW | fields | {"id": trace, "observations": [observation(id=call, traceId=trace)]} for trace in traces
    ]
    (tmp_path / "export.json").write_text(json.dumps(downloads))
    command("convert", tmp_path / "export.json", "--to", tmp_path / "items", *flags)
    return tmp_path / "items"


def judge(folder, item_id=None):
    """Put one label on the first item's whole run, and one on its last turn."""
    item = next(iter(convert(folder)))
    label = {"item_id": item_id or item.id, "scheme": "fine", "value": True}
    path = judge_file(folder.parent, label, label | {"turn_id": item.conversation[-1].turn_id})
    assert labels(folder, "--import", path).exit_code == 0


def as_the_last_release_wrote(folder):
    for path in folder.glob("*.json"):
        item = Item.from_json(path.read_bytes())
        item.source_ids = {}
        path.write_bytes(item.to_json())


@pytest.mark.parametrize("flags", [[], ["--no-content"], ["--redact-emails"], ["--detail", "agents"]], ids=str)
@pytest.mark.parametrize(
    ("trace", "call"),
    [(TRACE, CALL), ("order/17", "chatcmpl-9x"), ("17", "2"), ("5A" * 16, "B2" * 8), ("5a" * 16, "b2" * 8)],
)
def test_scores_go_under_the_ids_that_langfuse_gave(tmp_path, server, flags, trace, call):
    judge(folder := exported(tmp_path, *flags, traces=[trace], call=call, environment="production"))
    assert server.send(folder).stderr.splitlines() == [f"Sent 2 answers to langfuse+{server.address}"]
    # With only the agents shown, the turn is on the top span, which Langfuse does not have.
    on_turn = None if "agents" in flags else call
    assert server.has("traceId", "observationId", "environment") == [
        (trace, None, "production"),
        (trace, on_turn, "production"),
    ]


@pytest.mark.parametrize("flags", [[], ["--by", "session"]], ids=["joined when read", "stored"])
def test_a_session_has_its_own_score_and_its_turns_those_of_their_traces(tmp_path, server, flags):
    judge(folder := exported(tmp_path, *flags, traces=["first", "second"]), "s1")
    assert server.send(folder).exit_code == 0
    on_session, on_turn = server.has("sessionId", "traceId", "observationId")
    assert on_session == ("s1", None, None)
    assert on_turn in [(None, "first", CALL), (None, "second", CALL)]


def test_a_masked_id_is_not_stored_and_its_labels_are_said_not_to_go(tmp_path, server):
    judge(folder := exported(tmp_path, "--redact-emails", traces=["chat-ana@example.com"]))
    assert "ana@" not in next(folder.glob("*.json")).read_text()
    result = server.send(folder)
    assert "2 answers did not go" in result.stderr
    assert ("masked" in result.stderr, result.exit_code, server.scores) == (True, 1, [])


@pytest.mark.parametrize(("trace", "call", "deletions"), [("order-17", CALL, 2), ("5a" * 16, "b2" * 8, 0)])
def test_an_item_of_the_last_release_is_sent_with_a_warning_and_moves_if_it_must(
    tmp_path, server, trace, call, deletions
):
    as_the_last_release_wrote(folder := exported(tmp_path, traces=[trace], call=call))
    judge(folder)
    result = server.send(folder)
    assert ("convert the export again" in result.stderr, result.exit_code, len(server.scores)) == (True, 0, 2)
    assert server.send(exported(tmp_path, traces=[trace], call=call)).exit_code == 0
    assert server.has("traceId", "observationId") == [(trace, None), (trace, call)]
    assert len(server.deleted) == deletions


def test_ids_that_may_have_been_uuids_are_doubted_and_their_scores_move_once_they_are_known(tmp_path, server):
    def converted():
        (tmp_path / "export.json").write_text(json.dumps([observation(id=CALL, traceId=TRACE)]))
        command("convert", tmp_path / "export.json", "--to", tmp_path / "items")
        return tmp_path / "items"

    as_the_last_release_wrote(folder := converted())
    judge(folder)
    assert "convert the export again" in server.send(folder).stderr
    assert "UUID" not in server.send(converted()).stderr
    assert server.has("traceId", "observationId") == [(TRACE, None), (TRACE, CALL)]


def test_scores_stay_where_they_are_when_their_item_is_deleted(tmp_path, server):
    judge(folder := exported(tmp_path, environment="production"))
    server.send(folder)
    next(folder.glob("*.json")).unlink()
    assert "Sent 0 answers" in server.send(folder).stderr
    assert server.has("traceId", "environment") == [(TRACE, "production")] * 2


def test_a_trace_from_another_source_is_known_to_langfuse_by_our_ids(folder, server):
    item = delegation(source_ids={TRACE_ID: SourceIds(trace_id=TRACE)})
    (folder / "item.json").write_bytes(item.to_json())
    answer(folder, ann="success")
    server.send(folder)
    assert server.has("traceId") == [(TRACE_ID,)]


@pytest.mark.parametrize(
    ("given", "sent"), [("Staging", "staging"), ("langfuse-eval", "eval"), ("eu prod", None), ("x" * 50, "x" * 40)]
)
def test_the_environment_is_named_as_the_server_names_the_traces(folder, server, given, sent):
    (folder / "item.json").write_bytes(delegation(environment=given).to_json())
    answer(folder, ann="success")
    server.send(folder)
    assert server.has("environment") == [(sent,)]


@pytest.mark.parametrize(("are_old", "deletions"), [(False, 1), (True, 3)])
def test_only_changes_are_sent_and_each_label_keeps_one_score(folder, server, request, are_old, deletions):
    if are_old:
        request.getfixturevalue("old_scores")
    answer(folder, ann="success", bo="partial")
    for verdict in ["success", "failure", "success", None, "success", "success"]:
        answer(folder, ann=verdict)
        result = server.send(folder)
        assert sorted(server.has("value")) == sorted([("partial",), *([(verdict,)] if verdict else [])])
    assert "Sent 0 answers" in result.stderr
    assert (len(server.scores), len(server.deleted)) == (5, deletions)
    assert "sk-secret" not in result.output + "".join(path.read_text() for path in folder.glob(".labels/*"))


def test_an_update_does_not_make_a_score_younger(folder, server, monkeypatch):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(UTC) + timedelta(days=days)

    for module in (sending, langfuse):
        monkeypatch.setattr(module, "datetime", Clock)
    for days, verdict in [(0, "success"), (20, "failure"), (40, "partial"), (60, "success")]:
        answer(folder, ann=verdict)
        server.send(folder)
        assert (server.has("value"), len(server.deleted)) == ([(verdict,)], days >= 40)


def test_an_update_clears_a_comment(folder, server):
    for more in ({"comment": "Too slow."}, {}):
        label = {"item_id": TRACE_ID, "scheme": "fine", "value": not more} | more
        server.send(folder, "--import", judge_file(folder.parent, label))
        assert server.has("value", "comment") == [(not more, more.get("comment"))]


def test_two_keys_of_one_project_share_what_was_sent(folder, server):
    for key, verdict in [("pk-ann", "success"), ("pk-bo", "failure"), ("pk-ann", "success")]:
        answer(folder, ann=verdict, bo="partial")
        server.send(folder, key=key)
        assert server.has("value") == [(verdict,), ("partial",)]
    assert len(server.scores) == 4


def test_a_copy_of_the_folder_without_the_record_doubles_no_changed_label(folder, server, tmp_path_factory):
    for verdict in ("success", "failure"):
        answer(folder, ann=verdict)
        server.send(folder)
    server.send(shutil.copytree(folder, tmp_path_factory.mktemp("copy") / "a", ignore=shutil.ignore_patterns("sent-*")))
    assert server.has("value") == [("failure",)]


def test_a_stale_label_does_not_come_back_when_its_item_is_deleted(folder, server):
    answer(folder, ann="success")
    server.send(folder)
    item = delegation()
    item.conversation[-1].text = "Something else."
    (folder / "item.json").write_bytes(item.to_json())
    server.send(folder)
    (folder / "item.json").unlink()
    assert (server.send(folder).exit_code, len(server.scores), server.has("value")) == (0, 1, [])


@pytest.mark.parametrize(("flags", "key"), [(["--resend"], "pk"), ([], "other")])
def test_everything_goes_again_under_the_same_ids_on_request_or_to_another_project(folder, server, flags, key):
    for verdict in ("success", "failure"):
        answer(folder, ann=verdict, bo="partial")
        server.send(folder)
    before, server.scores = server.has("id", "value"), []
    server.send(folder, *flags, key=key)
    assert sorted(server.has("id", "value")) == sorted(before)


@pytest.mark.usefixtures("old_scores")
def test_an_old_score_that_is_sent_again_replaces_the_first(folder, server):
    answer(folder, ann="success")
    server.send(folder)
    assert (server.send(folder).exit_code, len(server.scores)) == (0, 1)
    assert (server.send(folder, "--resend").exit_code, len(server.scores)) == (0, 2)
    assert server.has("value") == [("success",)]


def test_a_refused_score_costs_only_itself_and_is_tried_again(folder, server):
    answer(folder, ann="success", bo="partial")
    server.refusals["POST"] = [400]
    assert "1 answer did not go" in server.send(folder).stderr
    server.send(folder)
    assert server.has("value") == [("partial",), ("success",)]


def test_a_wait_for_the_rate_limit_is_announced(folder, server, waits):
    answer(folder, ann="success", bo="partial")
    server.refusals["POST"] = [None, limited(58)]
    result = server.send(folder)
    assert "waiting 58 s for the rate limit" in result.stderr
    assert "1 change(s) left" in result.stderr
    assert (waits, result.exit_code, len(server.scores)) == ([58], 0, 2)


@pytest.mark.usefixtures("old_scores")
def test_a_spent_quota_stops_at_once_and_the_next_command_does_the_rest(folder, server, waits):
    answer(folder, ann="success", bo="success")
    server.send(folder)
    answer(folder, ann="failure", bo=None, cy="partial")
    server.refusals["DELETE"] = [limited(7200)]
    result = server.send(folder)
    assert "a quota is spent, and the next request is allowed in 120 minutes" in result.stderr
    assert ("2 change(s)" in result.stderr, result.exit_code, waits) == (True, 1, [])
    assert server.has("value") == [("success",), ("success",), ("partial",)]
    assert server.send(folder).exit_code == 0
    assert server.has("value") == [("partial",), ("failure",)]


def test_a_deletion_that_a_proxy_does_not_route_is_not_forgotten(folder, server):
    answer(folder, ann="success")
    server.send(folder)
    answer(folder, ann=None)
    server.refusals["DELETE"] = [404]
    assert [server.send(folder).exit_code for _ in range(2)] == [1, 0]
    assert server.has("value") == []


@pytest.mark.parametrize("clock", [datetime, Later])
@pytest.mark.parametrize("then", ["success", "partial", None])
def test_a_command_that_was_killed_leaves_no_score_behind(folder, tmp_path, monkeypatch, then, clock):
    """The record is put back as it was while the changed answer was being sent."""

    def serve(request):
        for record in folder.glob(".labels/sent-*.json"):
            shutil.copy(record, tmp_path / "record")
        return server(request)

    server = Server()
    server.has_forgotten = clock is Later
    monkeypatch.setattr(langfuse, "datetime", clock)
    with backend(serve) as (server.address, _):
        for verdict in ("success", "failure"):
            answer(folder, ann=verdict)
            server.send(folder)
        shutil.copy(tmp_path / "record", next(folder.glob(".labels/sent-*.json")))
        answer(folder, ann=then)
        server.send(folder)
    assert server.has("value") == ([(then,)] if then else [])


def test_a_deletion_that_may_have_overtaken_its_score_is_repeated_once(folder, server, monkeypatch):
    for verdict in ("success", None, None):
        answer(folder, ann=verdict)
        server.send(folder)
    assert len(server.deleted) == 1
    monkeypatch.setattr(sending, "datetime", Later)
    for _ in range(2):
        server.send(folder)
    assert server.deleted == [server.scores[0]["id"]] * 2


@pytest.mark.parametrize(("start", "emoji"), [("", 250), ("a", 249)])
def test_a_text_is_cut_at_500_utf_16_units_between_characters(folder, server, start, emoji):
    text = start + "\N{GRINNING FACE}" * 400
    server.send(folder, "--import", judge_file(folder.parent, {"item_id": TRACE_ID, "scheme": "note", "value": text}))
    assert server.has("value", "comment") == [(text[: len(start) + emoji], text)]
