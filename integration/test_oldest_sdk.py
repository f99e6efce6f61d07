"""The unit tests pass on the oldest OpenTelemetry SDK that the package accepts."""

import subprocess
import tomllib

from packaging.requirements import Requirement

from integration.environments import ROOT, environment

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def test_the_unit_tests_pass_on_the_oldest_sdk():
    (sdk,) = (r for r in map(Requirement, PROJECT["dependencies"]) if r.name == "opentelemetry-sdk")
    (floor,) = sdk.specifier
    # The exporters are released with the SDK; naming their version spares pip a search through every later one.
    tools = [
        f"{tool}=={floor.version}" if tool.startswith("opentelemetry-") else tool
        for tool in PROJECT["optional-dependencies"]["dev"]
    ]
    bin_folder = environment("oldest-sdk", f"{sdk.name}=={floor.version}", *tools, with_project=True)

    run = subprocess.run([bin_folder / "pytest", "-q", "-p", "no:cacheprovider"], cwd=ROOT)

    assert run.returncode == 0
