"""The package works when it is installed away from the checkout."""

import json
import subprocess
import venv
import zipfile

import pytest

from integration import wheel
from integration.environments import ROOT


def test_the_wheel_holds_every_file_of_the_package_and_no_other_code(built_wheel):
    tracked = subprocess.check_output(["git", "ls-files", "otel_runtree"], cwd=ROOT, text=True).splitlines()
    packed = {name for name in zipfile.ZipFile(built_wheel).namelist() if ".dist-info/" not in name}

    assert "otel_runtree/py.typed" in packed
    assert set(tracked) <= packed
    assert {name.split("/")[0] for name in packed} == {"otel_runtree"}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_runs_the_demo_and_loads_every_command(source, built_wheel, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    bin_folder = tmp_path / "venv/bin"
    wheel.install(bin_folder, built_wheel if source == "wheel" else f"git+{ROOT.as_uri()}")

    def run(*arguments):
        variables = wheel.user_variables(bin_folder, tmp_path)
        return subprocess.check_output(["otel-runtree", *arguments], cwd=tmp_path, env=variables, encoding="utf-8")

    printed = run("demo")
    items = [json.loads(path.read_bytes()) for path in (tmp_path / "runs").glob("*.json")]
    failures = [sum(node["status"] == "error" for node in item["run_tree"]) for item in items]

    assert sorted(failures) == [0, 1, 4]
    assert all(item["complete"] and item["usage"]["cost_usd"] > 0 for item in items)
    assert items[0]["agent_name"] in printed
    assert items[0]["agent_name"] in run("show", "runs")
    # The development extras are absent here, so this finds an import that the dependencies do not cover.
    for command in ("annotate", "convert", "labels", "serve", "task", "view"):
        assert f"otel-runtree {command}" in run(command, "--help")
