"""`s3://` as a target and as an input, against a real server."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from zlib import crc32

import pytest
import trustme

import otel_runtree
from integration.environments import ROOT, free_port, wait_for
from integration.otlp_parts import RUNTREE, convert, files_of
from integration.s3 import SECRET, behind_tls, running_s3
from otel_runtree.drivers.offline.bucket_readers import AnyKeyReader
from otel_runtree.model.finished import Feedback
from otel_runtree.model.item_parts import Score
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import open_sink
from tests.drivers.live.agents import record, script, tools_of
from tests.drivers.live.test_journal import finished
from tests.drivers.sidecar.running import serving
from tests.sinks.proxy import forwarding_proxy


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as s3:
        yield s3


@pytest.fixture(autouse=True)
def s3(server, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in (server.variables | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    return server


def runtree(*arguments, **variables):
    return subprocess.run([*RUNTREE, *arguments], capture_output=True, text=True, env=os.environ | variables)


def test_items_go_to_a_bucket_and_every_command_reads_them_back(s3):
    files = [*files_of("pydantic-ai"), *files_of("openai-otel-logs")]
    items = convert(*files, "--to", "-", "--to", "s3://runs/team a/é/")
    assert s3.items("team a/é") == {item["id"]: item for item in items}
    s3.store().put("team a/éb/other.json", b"not under the prefix")
    assert {item["id"]: item for item in convert("s3://runs/team a/é")} == s3.items("team a/é")
    assert convert(f"s3://runs/team a/é/{items[0]['id']}.json") == items[:1]
    assert {item.id for item in otel_runtree.load("s3://runs/team a/é")} == {item["id"] for item in items}
    for command in ["show"], ["stats", "--json"], ["export", "--format", "openai-chat"]:
        done = runtree(*command, "s3://runs/team a/é")
        assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr
    assert "--to FOLDER" in runtree("view", "s3://runs/team a/é", "--annotator", "ann", "--port", "0").stderr


def test_an_input_follows_changes_and_may_be_raw_traces(s3):
    def revisions():
        return {item.id: item.revision for item in otel_runtree.convert("s3://runs/changing")}

    sink = open_sink("s3://runs/changing", SinkSettings())
    for name in "ab":
        sink.write(finished(name))
    assert revisions() == {"a": 1, "b": 1}
    sink.write(finished("a", 2))
    s3.store().delete("changing/b.json")
    s3.store().put("changing/2026/traces.jsonl", files_of("pydantic-ai")[0].read_bytes())
    assert revisions() == {"a": 2, convert(*files_of("pydantic-ai"))[0]["id"]: 1}


def put_item(s3, key, name):
    """Store an item under any key. obstore refuses some, so this uses botocore."""
    client = AnyKeyReader("runs", None)._client
    client.put_object(Bucket="runs", Key=key, Body=finished(name).item.to_json())


def ids_in(address):
    return sorted(item.id for item in otel_runtree.load(address))


@pytest.mark.parametrize(
    "key", ["a//b.json", "a/./b.json", "a\tb.json", f"{'雪' * 60}.json", f"{'雪' * 60}/b.json", "A.json", "a%2Eb+.json"]
)
def test_an_odd_key_is_read_with_the_others(s3, key):
    # SeaweedFS tidies the first two keys. It keeps the tab, for which obstore refuses the listing in the same way.
    prefix = f"odd/{crc32(key.encode())}"
    for name, stored_as in ("first", "a.json"), ("odd", key), ("last", "z/z.json"):
        put_item(s3, f"{prefix}/{stored_as}", name)
    assert ids_in(f"s3://runs/{prefix}") == ids_in(f"s3://runs/{prefix}") == ["first", "last", "odd"]


def test_a_key_may_turn_from_an_object_into_a_prefix(s3):
    put_item(s3, "turning/a.json", "object")
    assert ids_in("s3://runs/turning") == ids_in("s3://runs/turning/a.json") == ["object"]
    s3.store().delete("turning/a.json")
    put_item(s3, "turning/a.json/b.json", "below")
    assert ids_in("s3://runs/turning/a.json") == ids_in("s3://runs/turning") == ["below"]


def test_an_input_behind_a_private_authority_is_read_with_sink_ca(s3, tmp_path):
    put_item(s3, "private/a.json", "a")
    put_item(s3, "private-odd/a\tb.json", "a")
    authority, pem = trustme.CA(), tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(pem)
    with behind_tls(s3, authority) as endpoint:
        run = partial(runtree, AWS_ENDPOINT_URL=endpoint)
        assert run("show", "s3://runs/private").returncode == 1
        for done in (
            run("show", "s3://runs/private", OTEL_RUNTREE_SINK_CA=str(pem)),
            run("convert", "s3://runs/private-odd", "--sink-ca", pem),
            run("select", "s3://runs/private", "--sink-ca", pem, "--to", tmp_path / "out"),
        ):
            assert done.returncode == 0, done.stderr


def test_a_late_score_joins_its_item_in_the_bucket():
    sink = open_sink("s3://runs/scored", SinkSettings())
    sink.write(finished(name := f"{1:032x}"))
    for _ in range(2):
        sink.write_feedback([Feedback(trace_id=name, span_id=None, time_ns=1, score=Score(name="fit", value=1))])
    assert [[score.name for score in item.scores] for item in otel_runtree.load("s3://runs/scored")] == [["fit"]]


def test_of_racing_writers_the_newest_revision_wins(s3):
    def write(revision):
        open_sink("s3://runs/race", SinkSettings(sink_timeout=120)).write(finished("a", revision))

    with ThreadPoolExecutor(6) as writers:
        list(writers.map(write, [3, 6, 1, 5, 2, 4]))
    for older in (1, 5):
        write(older)
    assert s3.items("race")["a"]["revision"] == 6


def test_a_pod_that_lost_its_journal_does_not_replace_the_item_with_a_fragment(s3, tmp_path):
    name = f"{1:032x}"
    with serving(tmp_path, "--to", "s3://runs/pods") as first:
        first.send(*(record(1, number) for number in range(1, 12)))
        whole = wait_for(lambda: s3.items("pods"), "the item")[name]
    with serving(tmp_path, "--to", "s3://runs/pods", "--state", "empty") as second:
        second.send(record(1, 1), record(1, 11), record(1, 12))
        part = wait_for(lambda: s3.items("pods").get(f"{name}-{12:016x}"), "the part")
    assert (s3.items("pods")[name], tools_of(part), part["complete"]) == (whole, ["tool11", "tool12"], False)


def test_an_agent_and_its_forked_child_both_deliver(s3, tmp_path):
    code = """
    import multiprocessing
    processor = otel_runtree.attach("s3://runs/forked")
    run(tracer, "parent")
    assert processor.force_flush()
    child = multiprocessing.get_context("fork").Process(target=run, args=(tracer, "child"))
    child.start()
    child.join()
    """
    script(tmp_path, code, PYTHONPATH=str(ROOT))
    assert sorted(map(tools_of, s3.items("forked").values())) == [["child"], ["parent"]]


def test_the_proxy_variables_are_honoured(s3):
    with forwarding_proxy() as proxy:
        done = runtree("convert", *files_of("pydantic-ai"), "--to", "s3://runs/proxied", HTTP_PROXY=proxy.url)
    assert (done.returncode, len(s3.items("proxied")), len(proxy.requests)) == (0, 1, 1), done.stderr


def test_a_server_on_loopback_is_not_reached_through_another_machines_proxy(s3):
    with forwarding_proxy() as proxy:
        # The client can connect to this short form of the address, which we do not know to be loopback.
        elsewhere = proxy.url.replace("127.0.0.1", "127.1")
        done = runtree("convert", *files_of("pydantic-ai"), "--to", "s3://runs/direct", HTTP_PROXY=elsewhere)
    assert (done.returncode, len(s3.items("direct")), proxy.requests) == (0, 1, []), done.stderr


@pytest.mark.parametrize(
    ("address", "variables", "words"),
    [
        ("s3://runs/a", {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "SignatureDoesNotMatch"),
        ("s3://runs/a", {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "127.0.0.1"),
        ("s3://runs/nothing-here", {}, "no such object or prefix"),
        ("s3://no-bucket/a", {}, "NoSuchBucket"),
    ],
)
def test_an_input_that_cannot_be_read_is_named_in_one_line(address, variables, words):
    done = runtree("show", address, **variables)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert address in done.stderr and words in done.stderr
    assert SECRET not in done.stderr and "wrong-secret" not in done.stderr


def test_items_wait_in_the_journal_while_the_key_is_wrong(s3, tmp_path, monkeypatch):
    with monkeypatch.context() as wrong:
        wrong.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
        with serving(tmp_path, "--to", "s3://runs/later") as served:
            served.send(record(1, 1), record(1, 2))
            wait_for(lambda: "SignatureDoesNotMatch" in served.log(), "the warning")
    with serving(tmp_path, "--to", "s3://runs/later") as served:
        (item,) = wait_for(lambda: s3.items("later"), "the item").values()
    assert item == json.loads((tmp_path / f"runs/{1:032x}.json").read_bytes())
