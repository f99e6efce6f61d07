import json
import signal
import socket
import subprocess
import sys
import time

import pytest
import urllib3
from click.testing import CliRunner

from otel_runtree.cli import main
from tests.display.items import MARKUP, save, team, with_everywhere


def view(*arguments):
    return CliRunner().invoke(main, ["view", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    command = [sys.executable, "-m", "otel_runtree", "view", save(tmp_path_factory.mktemp("runs"), team())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            while urllib3.request("GET", url + "runs", timeout=60).json()["reading"]:
                time.sleep(0.05)
            yield url
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.wait(), server.stderr.read()) == (0, "")


def test_the_server_is_on_loopback_and_gives_the_runs(url):
    assert url.startswith("http://127.0.0.1:")
    assert [run["id"] for run in urllib3.request("GET", url + "runs").json()["runs"]] == ["team"]
    assert len(urllib3.request("GET", url + "run?id=team").json()["turns"]) == 6
    assert urllib3.request("GET", url + "run?id=../team").json() is None


@pytest.mark.parametrize(("host", "status"), [("localhost:9", 200), ("site.example", 403), ("localhost.example", 403)])
def test_only_loopback_names_are_answered(url, host, status):
    assert urllib3.request("GET", url + "runs", headers={"Host": host}).status == status


def test_nothing_can_be_written_and_a_bad_query_is_refused(url):
    assert urllib3.request("POST", url + "runs").status == 405
    assert urllib3.request("GET", url + "runs?since=x").status == 400


def test_a_saved_page_holds_its_runs_masked_and_inert(tmp_path):
    out = tmp_path / "new/page.html"
    save(tmp_path, with_everywhere(f"{MARKUP} ada@example.com"))
    assert view(tmp_path, "--redact-emails", "--out", out).exit_code == 0
    page = out.read_text("utf-8")
    data = page.split('type="application/json">')[1].split("</script>")[0]
    assert json.loads(data)[0]["detail"]["task"] == f"{MARKUP} [REDACTED:email]"
    assert "<" not in data
    assert "ada@" not in page
    assert str(tmp_path) not in page


def test_mistakes_get_one_clear_message(tmp_path):
    assert "no such file or folder" in view(tmp_path / "gone").output
    assert "must end in .html" in view(tmp_path, "--out", tmp_path / "traces.json").output
    assert view(tmp_path / "gone", "--out", tmp_path / "page.html").exit_code == 1
    assert not list(tmp_path.iterdir())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in view(tmp_path, "--port", taken.getsockname()[1]).output
