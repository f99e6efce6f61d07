"""Erasing and masking reach every file of a real Potato, and only invited people get in."""

import json
import re
import subprocess
from http.cookiejar import CookieJar
from itertools import product
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
import urllib3

from integration.environments import environment
from integration.potato import REQUIREMENT, Annotator, annotate_process, labels, put, runtree, stored
from otel_runtree.labels.potato.erasing import PotatoStore
from otel_runtree.model.erasure import Runs
from otel_runtree.pipeline.privacy.redact import RedactionSettings, Redactor
from tests.potato_items import delegation, files_holding

FIRST, SECOND, THIRD, FOURTH, BY_WEBHOOK, BY_OTLP = (digit * 32 for digit in "123456")
CALL = 'forecast(city="Oslo")'
# With these, Potato also keeps notes in its database, writes exports by itself and logs all that it is sent.
MORE_SETTINGS = """
- {name: why, annotation_type: text, description: Why}
annotation_ui: {memos: true}
export_annotation_format: [jsonl, csv]
auto_export_interval: 0
verbose: true
"""
# This prints the routes of a Potato that has read its config, in place of serving them.
LIST_ROUTES = """
import flask, json, os, sys
from potato.flask_server import main

def list_routes(app, *_, **__):
    print(json.dumps(sorted({(rule.rule, method) for rule in app.url_map.iter_rules() for method in rule.methods})))
    sys.stdout.flush()
    os._exit(0)

flask.Flask.run = list_routes
main()
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


def run_about(word, item_id):
    return delegation(f"Ask {word} today.", id=item_id, task_description=f"Find {word}.", user_id="customer")


def add_settings(folder):
    runtree(folder, "annotate", folder, PATH="")
    with (folder / ".potato/config.yaml").open("a") as config:
        config.write(MORE_SETTINGS)


def send(folder, item, target):
    put(elsewhere := folder.with_name(item.id), item)
    assert runtree(folder, "convert", elsewhere, "--to", target).returncode == 0


def write_about(annotator, folder, text):
    annotator.label(CALL, "unsafe")
    annotator.give_verdict("failure")
    annotator.page.fill("[schema=why]", text)
    note = {"instance_id": annotator.item_id, "body": text}
    assert annotator.page.request.post(f"{annotator.url}/api/memos", data=note).ok
    stored(folder, text)


def rows(folder, *columns):
    return sorted(tuple(row[column] for column in columns) for row in labels(folder))


def test_runs_are_erased_and_masked_while_people_work_and_after_they_have_stopped(browser, folder):
    project, store = folder / ".potato", PotatoStore(folder / ".potato")
    for item_id, word in {FIRST: "Quokka", SECOND: "Wombat", THIRD: "Numbat", FOURTH: "Bilby"}.items():
        put(folder, run_about(word, item_id))
    add_settings(folder)
    with annotate_process(folder) as (url, wait_until_ready):
        wait_until_ready()
        send(folder, run_about("Quokka", BY_WEBHOOK), f"potato+{url}")
        send(folder, run_about("Quokka", BY_OTLP), f"otlp+{url}/api/traces/otel")
        ann, bo, cy = (Annotator(browser, url, name) for name in ("ann", "bo", "cy"))
        for item_id, text in (FIRST, "Ann on Quokka"), (SECOND, "Ann on Wombat"):
            ann.wait_for_item(item_id)
            write_about(ann, folder, text)
            ann.next()
        bo.wait_for_item(FIRST)
        # Without its timer, the page keeps whatever it has not sent at once until Bo leaves it, after the erasure.
        bo.page.evaluate("clearInterval(interactionTracker.flushTimer)")
        write_about(bo, folder, "Bo on Quokka")
        cy.wait_for_item(FIRST)
        holders = {name.rpartition("/")[2] for name in files_holding(project, "Quokka")}
        assert holders >= {"project.sqlite-wal", "potato.log", "annotations.csv", "annotation_history.jsonl"}

        runs = Runs(frozenset([FIRST, BY_WEBHOOK, BY_OTLP]))
        (folder / f"{FIRST}.json").unlink()
        store.erase(runs)
        wait_until_ready()
        assert (files_holding(folder, "Quokka"), store.count(runs)) == ([], {})

        # Ann goes on without loading her page again. The pages of the others still show the run that has gone.
        ann.give_verdict("success")
        stored(folder, "success")
        bo.page.click("#next-btn")
        bo.wait_for_item(SECOND)
        cy.page.reload()
        cy.wait_for_item(SECOND)
        assert files_holding(folder, "Quokka") == []

        redactor = Redactor(RedactionSettings(redact_patterns=(re.compile("Wombat"),)))
        redactor.item(masked := run_about("Wombat", SECOND))
        put(folder, masked)
        store.mask(redactor.item, redactor.text)
        wait_until_ready()
        assert files_holding(folder, "Wombat") == []
        ann.previous()
        assert (ann.item_id, ann.page.input_value("[schema=why]")) == (SECOND, "Ann on [REDACTED:pattern]")
        notes = ann.page.request.get(f"{url}/api/memos", params={"instance_id": SECOND}).text()
        assert "Ann on [REDACTED:pattern]" in notes
        (folder / f"{FOURTH}.json").unlink()
    assert [files_holding(folder, word) for word in ("Quokka", "Wombat", "Bilby")] == [[], [], []]
    assert rows(folder, "item_id", "annotator", "value", "stale") == [
        (SECOND, "ann", "Ann on [REDACTED:pattern]", False),
        (SECOND, "ann", "failure", False),
        (SECOND, "ann", "unsafe", False),
        (THIRD, "ann", "success", False),
    ]

    (folder / f"{THIRD}.json").unlink()
    store.erase(Runs(frozenset([THIRD])))
    assert files_holding(folder, "Numbat") == []
    assert {row["item_id"] for row in labels(folder)} == {SECOND}


def page_after(url, path, **form):
    """The page that a new browser shows once it has sent a form and gone to the labelling."""
    opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    opener.open(url + path, urlencode(form).encode()).close()
    with opener.open(f"{url}/annotate") as page:
        return page.read().decode()


def potato_routes(project):
    command = [environment("potato", REQUIREMENT) / "python", "-c", LIST_ROUTES, "start", "served.yaml"]
    variables = {"POTATO_GENERATED_TEMPLATES_DIR": "templates"}
    printed = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True, check=True).stdout
    return [(rule, method) for rule, method in json.loads(printed.splitlines()[-1]) if method in ("GET", "POST")]


def test_only_invited_people_and_those_who_had_an_account_read_runs(browser, folder):
    project = folder / ".potato"
    put(folder, run_about("Quokka", FIRST))
    runtree(folder, "annotate", folder, PATH="")
    routes = potato_routes(project)
    (project / "user_config.json").write_text(json.dumps({"username": "old", "password": "from before"}))
    with annotate_process(folder, "--invite", "ann", "--invite", "bo") as (url, wait_until_ready):
        passwords = dict(re.findall(r"Invited (\w+), whose password is (\S+)", wait_until_ready()))
        ann = Annotator(browser, url, "ann", passwords["ann"])
        ann.wait_for_item(FIRST)
        ann.give_verdict("success")
        stored(folder, "success")
        send(folder, run_about("Quokka", BY_WEBHOOK), f"potato+{url}")
        assert "Quokka" in page_after(url, "/auth", email="old", **{"pass": "from before"})

        for path, name in product(["/register", "/auth", "/login", "/%61uth"], ["stranger", "bo"]):
            for password in {}, {"pass": "guess"}:
                assert "Quokka" not in page_after(url, path, email=name, **password), (path, name, password)
        http = urllib3.PoolManager(retries=False)
        assert "Set-Cookie" not in http.request("POST", f"{url}/auth", fields={"email": "bo"}).headers

        assert len(routes) > 100
        asked = dict.fromkeys(["id", "instance_id", "item_id"], FIRST) | {"q": "Find", "username": "ann"}
        for rule, method in routes:
            for part in {FIRST, "labelled.jsonl", f"shown/{FIRST}.json"} if "<" in rule else {""}:
                address = f"{url}{re.sub('<[^>]*>', part, rule)}?{urlencode(asked)}"
                reply = http.request(method, address, json=asked if method == "POST" else None, redirect=False)
                assert b"quokka" not in reply.data.lower(), address

        PotatoStore(project).erase(Runs(frozenset([BY_WEBHOOK])))
        wait_until_ready()
        assert ann.is_signed_in
        assert "Quokka" in page_after(url, "/auth", email="bo", **{"pass": passwords["bo"]})
    assert rows(folder, "annotator", "value") == [("ann", "success")]
