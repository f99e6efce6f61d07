"""The package works when it is installed away from the checkout."""

import json
import re
import subprocess
import venv
import zipfile

import pytest
import urllib3

from integration import wheel
from integration.environments import ROOT, environment, free_port, wait_for
from integration.servers import running
from tests.viewer.served import Client

TRACES = ROOT / "tests/corpus/situations/handoff-openinference/traces.jsonl"


def test_the_wheel_holds_every_file_of_the_package_and_no_other_code(built_wheel):
    tracked = subprocess.check_output(["git", "ls-files", "otel_runtree"], cwd=ROOT, text=True).splitlines()
    packed = {name for name in zipfile.ZipFile(built_wheel).namelist() if ".dist-info/" not in name}

    assert "otel_runtree/py.typed" in packed
    assert set(tracked) <= packed
    assert {name.split("/")[0] for name in packed} == {"otel_runtree"}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_with_no_extra_runs_the_commands(source, built_wheel, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    bin_folder = tmp_path / "venv/bin"
    wheel.install(bin_folder, built_wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    variables = wheel.user_variables(bin_folder, tmp_path)

    def run(*arguments):
        return subprocess.check_output(["otel-runtree", *arguments], cwd=tmp_path, env=variables, encoding="utf-8")

    printed = run("demo")
    items = [json.loads(path.read_bytes()) for path in (tmp_path / "runs").glob("*.json")]
    failures = [sum(node["status"] == "error" for node in item["run_tree"]) for item in items]

    assert sorted(failures) == [0, 1, 4]
    assert all(item["complete"] and item["usage"]["cost_usd"] > 0 for item in items)
    assert items[0]["agent_name"] in printed
    assert items[0]["agent_name"] in run("show", "runs")
    assert json.loads(run("stats", "runs", "--json"))["total"]["failures"] == 1
    assert "→ tool run-find_order-1" in run("explain", TRACES)
    trajectories = [json.loads(line) for line in run("export", "runs", "--format", "atif").splitlines()]
    assert [trajectory["agent"]["name"] for trajectory in trajectories] == ["orchestrator"] * 3
    chosen = json.loads(run("select", "runs", "-n", "1"))
    assert chosen["status"] == "error"

    port = free_port()
    view = [bin_folder / "otel-runtree", "view", tmp_path / "runs", "--annotator", "ada", "--port", str(port)]
    with running(view, tmp_path / "viewer", [port], variables):
        log = tmp_path / "viewer/log"
        client = Client(wait_for(lambda: re.search(r"is at (\S+)\n", log.read_text()), "the address")[1])
        assert "<script" in client.page.text
        assert client.when_read().ask("state").json()["runs"] == 3
        assert client.label(chosen["id"], "ada", "failure").status == 200
    assert json.loads(run("labels", "runs"))["item_id"] == chosen["id"]

    port = free_port()
    serve = [bin_folder / "otel-runtree", "serve", "--grpc", "127.0.0.1:0", "--http", f"127.0.0.1:{port}"]
    with running([*serve, "--grace", "0.1"], tmp_path / "sidecar", [port], variables):
        for line in TRACES.read_bytes().splitlines():
            request(port, "POST", "v1/traces", json=json.loads(line))
        [received] = wait_for(lambda: list(tmp_path.glob("sidecar/runs/*.json")), "the sidecar's item")
    assert json.loads(received.read_bytes())["conversation"] == json.loads(run("convert", TRACES))["conversation"]

    judge = ["otel-runtree", "judge", "runs", "--question", "verdict", "--model", "m", "--name", "m"]
    nobody = ["--base-url", f"http://127.0.0.1:{free_port()}/v1"]
    refused = subprocess.run([*judge, *nobody], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (refused.returncode, "otel-runtree[judge]" in refused.stderr) == (2, True)

    skill = tmp_path / "skills/otel-runtree"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text(run("skill"), "utf-8")
    subprocess.run([environment("skills-ref", "skills-ref==0.1.1") / "agentskills", "validate", skill], check=True)

    # The help imports every command, so it finds an import that only the development extras cover.
    assert "annotate" in run("--help")
    assert "export" in run("task", "--help")


def request(port, method, route, **options):
    response = urllib3.request(method, f"http://127.0.0.1:{port}/{route}", timeout=60, **options)
    assert response.status == 200, response.data
    return response
