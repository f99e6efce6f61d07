import json
import re
import socket

import pytest
from click.testing import CliRunner

from otel_runtree.cli import main
from otel_runtree.viewer import page
from otel_runtree.viewer.catalog import Catalog
from tests.analysis.display.items import MARKUP, save, team, with_everywhere
from tests.analysis.made_items import answer, item_of, user, write
from tests.labels.stores import current_labels
from tests.viewer.items import support, worker
from tests.viewer.served import Client, served


def view(*arguments):
    return CliRunner().invoke(main, ["view", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(tmp_path_factory.mktemp("runs"), team())


@pytest.fixture(scope="module")
def client(folder, tmp_path_factory):
    with served(tmp_path_factory.mktemp("home"), "view", folder, "--annotator", "ada") as viewer:
        yield Client(viewer.address).when_read()


def test_the_server_is_on_loopback_and_gives_the_runs(client):
    assert client.url.startswith("http://127.0.0.1:")
    assert [run["id"] for run in client.ask("list").json()["runs"]] == ["team"]
    assert len(client.ask("run?id=team").json()["turns"]) == 6
    assert client.ask("run?id=../team").json() is None


@pytest.mark.parametrize(
    ("host", "status"), [("localhost:9", 200), ("site.example", 403), ("localhost.example", 403), ("192.0.2.7", 403)]
)
def test_only_loopback_names_are_answered(client, host, status):
    assert client.ask("list", headers={"Host": host}).status == status


def test_runs_cannot_be_written(client):
    assert client.ask("list", {}).status == 404


@pytest.mark.parametrize("query", ["list?offset=x", "list?from=soon", "overview?edges=1,x"])
def test_a_bad_parameter_is_refused(client, query):
    assert client.ask(query).status == 400


def test_labels_are_taken_only_from_the_viewers_own_page(client, folder):
    def post(value="success", annotator="ada", id="team", **headers):
        return client.label(id, annotator, value, {"Origin": client.url.rstrip("/")} | headers).status

    for origin in ("http://site.example", "http://127.0.0.1:9", "null"):
        assert post(Origin=origin) == 403
    assert post(Host="site.example", Origin="http://site.example") == 403
    assert post(**{"Content-Type": "text/plain"}) == 415
    assert [post("perfect"), post(None), post(annotator="grace"), post(id="gone")] == [400] * 4
    assert current_labels(folder) == []
    assert post() == 200
    assert [(label.annotator, label.value) for label in current_labels(folder)] == [("ada", "success")]


def test_a_saved_page_holds_its_runs_masked_and_inert(tmp_path):
    out = tmp_path / "new/page.html"
    save(tmp_path, with_everywhere(f"{MARKUP} ada@example.com"))
    assert view(tmp_path, "--redact-emails", "--out", out).exit_code == 0
    page = out.read_text("utf-8")
    data = page.split('type="application/json">')[1].split("</script>")[0]
    assert json.loads(data)["items"][0]["detail"]["task"] == f"{MARKUP} [REDACTED:email]"
    assert "<" not in data
    assert "ada@" not in page
    assert str(tmp_path) not in page


def saved_ids(out):
    data = "".join(re.findall('type="application/json">(.*?)</script>', out.read_text("utf-8")))
    return [item["summary"]["id"] for item in json.loads(data)["items"]]


@pytest.fixture
def prepared(monkeypatch):
    """The ids of the runs that were prepared for a page."""
    ids, detail = [], Catalog.detail
    monkeypatch.setattr(Catalog, "detail", lambda self, item: ids.append(item.id) or detail(self, item))
    return ids


def test_a_saved_page_takes_each_run_only_when_the_last_is_written(monkeypatch):
    monkeypatch.setattr(page, "_PART_BYTES", 1)
    taken = []
    runs = (taken.append(number) or f"run {number}" for number in range(5))
    assert [len(taken) for piece in page.saved_page("", {"items": runs}) if re.search(rb'"run \d"', piece)] == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_too_many_runs_are_refused_from_a_sample_and_fewer_are_saved(tmp_path, monkeypatch, prepared):
    monkeypatch.setattr(page, "MAX_SAVED_BYTES", 50_000)
    runs, out = write(tmp_path / "runs", *(item_of(id=f"{n:03}") for n in range(300))), tmp_path / "page.html"
    result = view(runs, "--out", out)
    assert (result.exit_code, len(prepared), out.exists()) == (1, 100, False)
    assert "cannot save 300 runs: the page would be about" in result.output
    assert "choose fewer with --since, --where or --id" in result.output
    assert view(runs, "--where", "id < '003'", "--out", out).exit_code == 0
    assert saved_ids(out) == ["000", "001", "002"]


def test_a_few_huge_runs_refuse_a_page_only_if_it_is_too_large_and_leave_the_old_page(tmp_path, monkeypatch):
    steps = [[user("word " * (20_000 if n % 30 == 0 else 1)), answer()] for n in range(150)]
    runs = write(tmp_path / "runs", *(item_of(*own, id=f"{n:03}") for n, own in enumerate(steps)))
    out = tmp_path / "pages/page.html"
    assert view(runs, "--out", out).exit_code == 0
    assert (len(saved_ids(out)), out.read_text("utf-8").count('type="application/json">') > 1) == (150, True)
    monkeypatch.setattr(page, "MAX_SAVED_BYTES", out.stat().st_size)
    assert view(runs, "--out", out).exit_code == 0
    before = out.read_bytes()
    monkeypatch.setattr(page, "MAX_SAVED_BYTES", len(before) // 2)
    assert "the page would be too large" in view(runs, "--out", out).output
    assert (list(out.parent.iterdir()), out.read_bytes()) == ([out], before)


def test_mistakes_get_one_clear_message(tmp_path):
    assert "no such file or folder" in view(tmp_path / "gone").output
    assert "must end in .html" in view(tmp_path, "--out", tmp_path / "traces.json").output
    assert view(tmp_path / "gone", "--out", tmp_path / "page.html").exit_code == 1
    assert "cannot store labels" in view(tmp_path, "--annotator", "ada", "--out", tmp_path / "page.html").output
    assert "needs one folder" in view("-", "--annotator", "ada").output
    assert "the name is empty" in view(tmp_path, "--annotator", " ").output
    assert "needs --annotator" in view(tmp_path, "--questions", __file__).output
    assert "cannot use" in view(tmp_path, "--annotator", "ada", "--questions", __file__).output
    assert "needs --annotator" in view(tmp_path, "--annotators-per-item", 2).output
    assert "the name is empty" in view(tmp_path, "--invite", "").output
    assert "cannot store labels" in view(tmp_path, "--invite", "ada", "--out", tmp_path / "page.html").output
    assert "OTEL_RUNTREE_PROXY_SECRET" in view(tmp_path, "--user-header", "X-User").output
    assert "no name of a header" in view(tmp_path, "--user-header", "X-User: ada").output
    assert "such as https://" in view(tmp_path, "--public-url", "labels.example").output
    assert not list(tmp_path.iterdir())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in view(tmp_path, "--port", taken.getsockname()[1]).output


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--id", "zz"], "no run has the id 'zz'"), (["--where", "colour = 1"], "no such column: colour")],
)
def test_a_wrong_id_or_condition_ends_the_command(tmp_path, is_saved, flags, message):
    result = view(save(tmp_path, support()), *flags, *(["--out", tmp_path / "page.html"] if is_saved else ()))
    assert (result.exit_code, message in result.stderr, (tmp_path / "page.html").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("flags", "left_out"),
    [
        (["--id", "aaa"], "Send the mail"),
        (["--id", "bbb"], "Where is my lamp"),
        (["--since", "2026-01-01"], "Send the mail"),
        (["--where", "user != 'kim@example.com'", "--redact-emails"], "kim@example.com"),
    ],
)
def test_a_narrowed_page_holds_nothing_of_what_was_left_out(tmp_path, flags, left_out):
    result = view(save(tmp_path, support(), worker()), *flags, "--out", tmp_path / "page.html")
    assert "wrote 1 run" in result.stderr
    assert left_out not in (tmp_path / "page.html").read_text()
