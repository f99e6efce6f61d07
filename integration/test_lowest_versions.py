"""All of `tests/`, slow or not, passes with every dependency at the lowest version that the package accepts."""

import subprocess
import sys
import tomllib

from packaging.requirements import Requirement

from integration.environments import ROOT, environment

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# The extras whose code the unit tests run. Potato is a program of its own, with its own environment.
EXTRAS = [name for name in PROJECT["optional-dependencies"] if name not in ("dev", "potato")]
# These would only add constraints of their own, as import-linter does on rich.
NOT_FOR_TESTS = ("otel-runtree", "import-linter", "mypy", "ruff", "types-")
# The tests read the two output streams apart, which CliRunner does from 8.2 on. The package itself still accepts 8.1,
# since an agent's other libraries may pin that.
CLICK = "click==8.2.1"


def lowest_versions():
    """A pin for each direct dependency, at the lowest version that can be installed together with the others."""
    extras = [f"--extra={name}" for name in EXTRAS]
    resolve = ["pip", "compile", "--quiet", "--resolution=lowest-direct", "--no-header", "--no-annotate", *extras]
    pins = subprocess.check_output([sys.executable, "-m", "uv", *resolve, "pyproject.toml"], cwd=ROOT, text=True)
    listed = [
        *PROJECT["dependencies"],
        *(requirement for name in EXTRAS for requirement in PROJECT["optional-dependencies"][name]),
    ]
    direct = {Requirement(requirement).name for requirement in listed}
    return [pin for pin in pins.splitlines() if Requirement(pin).name in direct]


def lowest_environment():
    pins = [CLICK if pin.startswith("click==") else pin for pin in lowest_versions()]
    (sdk,) = (Requirement(pin) for pin in pins if pin.startswith("opentelemetry-sdk=="))
    # The test tools have no lower bounds, so they are installed at their newest. The exporters go with the SDK.
    tools = [
        f"{tool}{sdk.specifier}" if tool.startswith("opentelemetry-") else tool
        for tool in PROJECT["optional-dependencies"]["dev"]
        if not tool.startswith(NOT_FOR_TESTS)
    ]
    return environment("lowest-versions", *pins, *tools, with_project=True)


def test_the_unit_tests_pass_on_the_lowest_versions():
    options = ["-q", "-p", "no:cacheprovider", "--numprocesses", "auto", "--dist", "worksteal"]
    run = subprocess.run([lowest_environment() / "pytest", *options], cwd=ROOT)

    assert run.returncode == 0
