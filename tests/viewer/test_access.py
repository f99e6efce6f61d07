import json
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
import urllib3
from aiohttp import web
from aiohttp.test_utils import make_mocked_request
from click.testing import CliRunner
from yarl import URL

from otel_runtree.cli import main
from otel_runtree.cli.page_server import addresses
from otel_runtree.cli.pages import Serving
from otel_runtree.model.settings import SettingError
from otel_runtree.viewer.access import Access
from otel_runtree.viewer.tokens import kept_tokens, new_tokens, tokens_file
from tests.analysis.display.items import item, save
from tests.labels.stores import current_labels
from tests.viewer.served import Client, served
from tests.viewer.test_routes import Viewer
from tests.viewer.versions import command_context, folders, order, site

SECRET = "a secret that only the proxy has"
FROM_PROXY = {"X-Runtree-Proxy-Secret": SECRET}


def folder_of(folder, *items):
    folder.mkdir()
    return save(folder, *items)


def token_in(address):
    return URL(address).query["token"]


def credits(folder):
    return sorted((label.item_id, label.annotator) for label in current_labels(folder))


def assert_all_refuse(viewer, sites):
    routes = [("GET", ""), ("GET", "unknown")]
    routes += [("GET", name) for each in sites for name in each.readers]
    routes += [("POST", name) for each in sites for name in each.writers]
    name = urllib3.request("GET", viewer.address, redirect=False).headers["Set-Cookie"].partition("=")[0]
    token = token_in(viewer.address)
    cookies = [{}, *({"Cookie": f"{name}={wrong}"} for wrong in ("", token[:-1], f"{token}x", "é"))]
    for method, route in routes:
        for headers in cookies:
            for query in ("", "?token=", f"?token={token[:-1]}"):
                reply = urllib3.request(method, viewer.url + route + query, headers=headers, json={})
                assert (reply.status, reply.data[:21]) == (403, b"You are not signed in"), (method, route)
    for method, route in routes[2:]:
        headers = {"Cookie": f"{name}={token}"}
        assert urllib3.request(method, viewer.url + route, headers=headers, json={}).status in (200, 400), route


def test_without_the_token_every_route_of_view_refuses(tmp_path):
    runs = folder_of(tmp_path / "runs", item("a"))
    with served(tmp_path, "view", runs, "--annotator", "ada") as viewer:
        assert_all_refuse(viewer, [Viewer(runs, "ada").routes])


@pytest.mark.slow
@pytest.mark.parametrize("annotator", [None, "ann"])
def test_without_the_token_every_route_of_diff_refuses(tmp_path, annotator):
    paths = folders(tmp_path, a=[order(1, "v1")], b=[order(1, "v2")])
    flags = ["--annotator", annotator] if annotator else ["--view"]
    with served(tmp_path, "diff", *paths, *flags) as viewer, command_context():
        assert_all_refuse(viewer, [site(*paths, annotator=annotator)])


@pytest.mark.slow
def test_a_sign_in_outlasts_a_restart_and_ends_with_the_file(tmp_path):
    runs = folder_of(tmp_path / "runs", item("a"))
    with served(tmp_path, "view", runs) as viewer:
        reply, browser = urllib3.request("GET", viewer.address, redirect=False), Client(viewer.address)
    assert (reply.status, reply.headers["Location"]) == (303, "./?signed_in=")
    assert {"HttpOnly", "SameSite=Lax", "Max-Age=34560000"} == set(reply.headers["Set-Cookie"].split("; ")[1:])
    again = ["view", runs, "--port", urlsplit(viewer.url).port]
    with served(tmp_path, *again) as restarted:
        assert (restarted.address, browser.ask("state").status) == (viewer.address, 200)
    (tmp_path / "state/otel-runtree/viewer/tokens.json").unlink()
    with served(tmp_path, *again):
        assert (browser.ask("state").status, Client(viewer.address).page.status) == (403, 403)
    assert [path.name for path in runs.iterdir()] == ["a.json"]


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [([], ["--invite", "ann"]), (["--invite", "ann"], [])])
def test_the_owner_stays_signed_in_when_a_viewer_gains_or_loses_its_team(tmp_path, before, after):
    command = ["view", folder_of(tmp_path / "runs", item("a")), "--annotator", "ada"]
    with served(tmp_path, *command, *before) as viewer:
        owner = Client(viewer.address)
    with served(tmp_path, *command, *after, "--port", urlsplit(viewer.url).port):
        assert owner.ask("state?as=ada").json()["labelling"]["annotator"] == "ada"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--invite", "ann", "--invite", "Ann"], "differs from 'ann' only in case"),
        (["--invite", "ann", "--annotator", "Ann"], "differs from 'Ann' only in case"),
        (["--invite", "ann,bo"], "repeat --invite for each person"),
    ],
)
def test_an_invitation_that_would_mix_people_up_is_refused(tmp_path, flags, message):
    result = CliRunner().invoke(main, ["view", str(tmp_path), *flags])
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.slow
def test_one_browser_is_signed_in_to_several_viewers_side_by_side(tmp_path):
    runs, other = folder_of(tmp_path / "runs", item("a")), folder_of(tmp_path / "other", item("a"))
    with ExitStack() as stack:
        own = stack.enter_context(served(tmp_path, "view", runs, "--annotator", "ada"))
        team = stack.enter_context(served(tmp_path, "view", other, "--invite", "bo"))
        another_accounts = stack.enter_context(served(tmp_path / "cy", "view", runs, "--annotator", "cy"))
        tabs = [first := Client(own.address)]
        tabs += [Client(address, like=first) for address in (team.links["bo"], another_accounts.address)]
        assert [tab.ask("state").json()["labelling"]["annotator"] for tab in tabs] == ["ada", "bo", "cy"]
        assert Client(f"{own.url}?token={token_in(team.links['bo'])}").page.status == 403


@pytest.mark.slow
def test_a_malformed_cookie_of_another_local_server_signs_nobody_out(tmp_path):
    with served(tmp_path, "view", folder_of(tmp_path / "runs", item("a"))) as viewer:
        cookie = urllib3.request("GET", viewer.address, redirect=False).headers["Set-Cookie"].partition(";")[0]
        headers = {"Cookie": f'settings={{"theme": "dark", "tabs": [1, 2]}}; {cookie}'}
        assert urllib3.request("GET", viewer.url + "state", headers=headers).status == 200


@pytest.mark.slow
def test_the_browser_is_given_a_private_file_and_not_the_token(tmp_path):
    browser, given = tmp_path / "browser", tmp_path / "given"
    browser.write_text(f'#!/bin/sh\necho "$@" > {given}.part && mv {given}.part {given}\n')
    browser.chmod(0o700)
    with served(tmp_path, "view", folder_of(tmp_path / "runs", item("a")), "--open", BROWSER=str(browser)) as viewer:
        Client(viewer.address)
        while not given.exists():
            time.sleep(0.05)
        file = Path(given.read_text().strip().removeprefix("file://"))
        assert token_in(viewer.address) not in given.read_text()
        assert (viewer.address in file.read_text(), stat.S_IMODE(file.parent.stat().st_mode)) == (True, 0o700)
    assert not file.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_the_tokens_are_private_and_viewers_that_start_together_agree_on_them(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        started = list(pool.map(lambda number: kept_tokens(tmp_path, ["ann", f"guest {number}"]), range(8)))
    assert len({(tokens.owner, tokens.invited["ann"]) for tokens in started}) == 1
    tokens_file().chmod(0o644)
    assert kept_tokens(tmp_path, ["guest 3"]).invited == {"guest 3": started[3].invited["guest 3"]}
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tokens_file(), tokens_file().parent)] == [0o600, 0o700]


def test_a_token_that_is_deleted_is_replaced_and_the_others_stay(tmp_path):
    before, file = kept_tokens(tmp_path, ["ann", "bo"]), json.loads(tokens_file().read_text())
    del file["invited"][tmp_path.as_uri()]["bo"]
    tokens_file().write_text(json.dumps(file))
    after = kept_tokens(tmp_path, ["ann", "bo"])
    assert (after.owner, after.invited["ann"]) == (before.owner, before.invited["ann"])
    assert after.invited["bo"] != before.invited["bo"]


@pytest.mark.parametrize("text", ["", '{"owner": ""}', '{"version": 2}'])
def test_a_file_of_tokens_that_cannot_be_used_is_named_and_left_alone(text):
    kept_tokens(None, [])
    tokens_file().write_text(text)
    with pytest.raises(SettingError, match=r"tokens\.json"):
        kept_tokens(None, [])
    assert tokens_file().read_text() == text


@pytest.mark.slow
def test_a_link_labels_as_its_person_until_they_are_left_out(tmp_path):
    runs = folder_of(tmp_path / "runs", item("a"), item("b"))
    with served(tmp_path, "view", runs, "--invite", "Zoë <b>", "--invite", "bo") as viewer:
        zoe, bo, owner = (Client(address).when_read() for address in (*viewer.links.values(), viewer.address))
        assert [zoe.label("a", "Zoë <b>").status, bo.label("b", "bo").status] == [200, 200]
        assert [zoe.label("b", "bo").status, owner.label("b", "bo").status] == [400, 400]
        assert zoe.ask("modes", {"action": "delete", "annotator": "bo", "name": "rude"}).status == 400
        assert (zoe.ask("next").json(), bo.ask("next").json()) == ("b", "a")
        assert [label["annotator"] for label in owner.ask("run?id=a").json()["given_labels"]] == ["Zoë <b>"]
        assert bo.ask("run?id=a").json()["labels"]["others"] is None
    with served(tmp_path, "view", runs, "--invite", "Zoë <b>", "--port", urlsplit(viewer.url).port) as restarted:
        assert restarted.links == {"Zoë <b>": viewer.links["Zoë <b>"]}
        assert (zoe.ask("state").status, bo.ask("state").status, Client(viewer.links["bo"]).page.status) == (
            200,
            403,
            403,
        )
    assert credits(runs) == [("a", "Zoë <b>"), ("b", "bo")]


@pytest.mark.slow
def test_a_tab_is_refused_while_someone_else_is_signed_in_to_its_browser(tmp_path):
    with served(
        tmp_path, "view", folder_of(tmp_path / "runs", item("a")), "--invite", "ann", "--invite", "bo"
    ) as viewer:
        ann = Client(viewer.links["ann"])
        Client(viewer.links["bo"], like=ann)
        refusal = ann.ask("state?as=ann")
        assert (refusal.status, "signed in as bo" in refusal.text) == (403, True)
        Client(viewer.links["ann"], like=ann)
        assert [ann.ask(f"state?as={name}").status for name in ("ann", "")] == [200, 403]
        Client(viewer.address, like=ann)
        assert [ann.ask(f"state?as={name}").status for name in ("ann", "")] == [403, 200]


@pytest.mark.slow
def test_choices_are_credited_to_whoever_made_them(tmp_path):
    paths = folders(tmp_path, a=[order(1, "v1")], b=[order(1, "v2")])
    with served(tmp_path, "diff", *paths, "--invite", "ann", "--invite", "bo") as viewer:
        ann, bo = map(Client, viewer.links.values())
        [case] = ann.ask("cases").json()
        shown = [person.ask(f"case?id={case['id']}").json()["shown"] for person in (ann, bo)]
        assert bo.ask("choose", {"id": case["id"], "shown": shown[0], "better": "first"}).status == 400
        assert bo.ask("choose", {"id": case["id"], "shown": shown[1], "better": "equal"}).status == 200
        assert [person.ask("cases").json()[0].get("choice") for person in (ann, bo)] == [None, "equal"]
    [line] = (paths[1] / ".labels/preferences.log").read_text().splitlines()
    assert json.loads(line)["annotator"] == "bo"


@pytest.fixture(scope="module")
def behind_proxy(tmp_path_factory):
    home = tmp_path_factory.mktemp("proxied")
    runs = folder_of(home / "runs", item("a"))
    flags = ["--user-header", "X-User", "--public-url", "https://Labels.example/team", "--invite", "guest"]
    with served(home, "view", runs, *flags, OTEL_RUNTREE_PROXY_SECRET=SECRET) as viewer:
        Client(viewer.address).when_read()
        yield viewer, runs


@pytest.mark.parametrize(
    "headers",
    [
        [("X-User", "ann")],
        [("X-User", "ann"), ("X-Runtree-Proxy-Secret", "")],
        [("X-User", "ann"), ("X-Runtree-Proxy-Secret", SECRET[:-1])],
        [*FROM_PROXY.items()],
        [("X-User", " "), *FROM_PROXY.items()],
        [("X-User", "boss"), ("X-User", "ann"), *FROM_PROXY.items()],
        [("X-User", "ann"), ("Host", "site.example"), *FROM_PROXY.items()],
    ],
)
def test_the_proxy_must_send_its_secret_and_one_name(behind_proxy, headers):
    viewer, _ = behind_proxy
    reply = urllib3.request("GET", viewer.url + "state", headers=urllib3.HTTPHeaderDict(headers))
    assert (reply.status, b"otel-runtree" in reply.data) == (403, True)


def test_a_proxy_that_names_nobody_is_told_the_header_unless_the_person_has_a_link(behind_proxy):
    viewer, _ = behind_proxy
    assert "no name in X-User" in Client(viewer.url, FROM_PROXY).page.text
    signed_in = urllib3.request("GET", f"{viewer.url}?token={token_in(viewer.links['guest'])}", redirect=False)
    guest = Client(viewer.url, FROM_PROXY | {"Cookie": signed_in.headers["Set-Cookie"].partition(";")[0]})
    assert guest.ask("state").json()["labelling"]["annotator"] == "guest"


@pytest.mark.parametrize("query", ["", "?token=abc"])
def test_the_public_address_without_its_slash_leads_to_the_page(behind_proxy, query):
    reply = urllib3.request("GET", f"{behind_proxy[0].url}team{query}", redirect=False)
    assert (reply.status, reply.headers["Location"]) == (302, f"/team/{query}")


@pytest.mark.parametrize(("name", "encoding"), [("ann@example.com", "ascii"), ("李 Zoë", "utf-8"), ("Zoë", "latin-1")])
@pytest.mark.parametrize("prefix", ["", "team/"])
def test_the_proxy_names_the_annotator_under_its_own_address(behind_proxy, name, encoding, prefix):
    viewer, runs = behind_proxy
    person = Client(viewer.url + prefix, FROM_PROXY | {"X-User": name.encode(encoding), "Host": "labels.example"})
    assert person.ask(f"state?as={quote(name)}").json()["labelling"]["annotator"] == name
    assert person.label("a", name, headers={"Origin": "https://site.example"}).status == 403
    assert person.label("a", name, headers={"Origin": "https://labels.example"}).status == 200
    assert ("a", name) in credits(runs)


def test_a_link_leads_through_the_proxy_and_its_cookie_needs_tls(behind_proxy):
    viewer, _ = behind_proxy
    assert viewer.links["guest"].startswith("https://labels.example/team/?token=")
    reply = urllib3.request("GET", f"{viewer.url}?token={token_in(viewer.links['guest'])}", redirect=False)
    assert "Secure" in reply.headers["Set-Cookie"].split("; ")


def test_beyond_loopback_only_the_machines_names_and_addresses_are_answered():
    def is_answered(host):
        try:
            Access(new_tokens([]), host_names=["box"]).check_host(make_mocked_request("GET", "/", {"Host": host}))
        except web.HTTPForbidden:
            return False
        return True

    hosts = ["Box:8321", "192.0.2.7:8321", "[2001:db8::7]", "box.example", "192.0.2.7.example", "[", ""]
    assert list(filter(is_answered, hosts)) == hosts[:3]


@pytest.mark.parametrize(
    ("host", "public_url", "own", "warns"),
    [
        ("::1", None, "http://[::1]:81/", False),
        ("0.0.0.0", None, "http://127.0.0.1:81/", True),
        ("192.0.2.7", URL("http://labels.example/"), "http://192.0.2.7:81/", True),
        ("0.0.0.0", URL("https://labels.example/"), "http://127.0.0.1:81/", False),
    ],
)
def test_plain_http_beyond_loopback_gets_a_warning(capsys, host, public_url, own, warns):
    own_url, team_url = addresses(Serving(host=host, public_url=public_url), host, 81)
    assert (str(own_url), "TLS" in capsys.readouterr().err) == (own, warns)
    assert team_url.host != "0.0.0.0"
