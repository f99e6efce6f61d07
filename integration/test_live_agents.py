"""Real frameworks, with the wheel installed beside them, write their items while the process still runs."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from integration import frameworks as framework_environments
from integration import wheel
from integration.environments import ROOT, environment, free_port, wait_for
from integration.servers import running
from tests.corpus import score

AGENTS = ROOT / "integration/live_agents"
RIG = ROOT / "tests/corpus/rig"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
RUN_AND_STAY = "import runpy, sys; runpy.run_path('agent.py', run_name='__main__'); print('ran', flush=True); input()"


def with_wheel(built_wheel, bin_folder):
    """The environment must be this file's own, since another file's tests may run during the installation."""
    wheel.install(bin_folder, built_wheel)
    return bin_folder


@pytest.fixture(scope="module")
def frameworks(built_wheel):
    return with_wheel(built_wheel, framework_environments.frameworks("frameworks-with-wheel"))


@pytest.fixture(scope="module")
def log_emitters(built_wheel):
    return with_wheel(built_wheel, framework_environments.log_emitters("log-emitters-with-wheel"))


@pytest.fixture
def live_item(tmp_path):
    """Runs a copy of a script against the scripted model, and returns the item that it wrote before it could exit."""

    def run(bin_folder, script, launcher=(), **settings):
        port = free_port()
        shutil.copy(script, tmp_path / "agent.py")
        variables = wheel.user_variables(bin_folder, tmp_path) | {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1",
            "OPENAI_API_KEY": "unused",
            "PYTHONPATH": str(RIG / "agents"),
            "SCENARIO": str(RIG.parent / "scenario.json"),
        }
        with (
            running([sys.executable, RIG / "model.py", str(port)], tmp_path / "model", [port]),
            finished_but_alive([*launcher, "python"], tmp_path, variables | settings),
        ):
            (path,) = wait_for(lambda: list((tmp_path / "runs").glob("*.json")), "an item", seconds=30)
            return json.loads(path.read_bytes())

    return run


@contextmanager
def finished_but_alive(python, folder, variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*python, "-c", RUN_AND_STAY], cwd=folder, env=variables, **pipes) as agent:
        assert "ran\n" in agent.stdout, "the agent failed"
        yield
        agent.communicate("\n", timeout=60)
    assert agent.returncode == 0


def faults(item):
    """What the corpus's checks find, for a run that recorded every line of the scenario."""
    result = score.Result([item], json.dumps(score.SCENARIO), has_cached_counts=True)
    return [f"{check.__name__}: {fault}" for check in score.CHECKS for fault in check(result)]


@pytest.mark.parametrize("example", ["pydantic_ai_agent.py", "langgraph_agent.py"])
def test_a_framework_example_writes_the_exact_item(example, frameworks, live_item):
    item = live_item(frameworks, ROOT / "examples" / example)

    assert faults(item) == []
    assert item["complete"]


def test_the_examples_of_tests_pass(built_wheel, tmp_path):
    """One asserts on Pydantic AI's trajectory, and one on a dialect from outside."""
    programs = with_wheel(built_wheel, environment("testing-examples", "pydantic-ai-slim==2.82.0", "pytest==8.4.2"))
    shutil.copytree(ROOT / "examples/testing", tmp_path / "testing")
    variables = wheel.user_variables(programs, tmp_path)
    run = subprocess.run(["python", "-m", "pytest", "-q"], cwd=tmp_path / "testing", env=variables, capture_output=True)

    assert b"3 passed" in run.stdout, run.stdout.decode()


def test_the_plain_sdk_example_writes_its_failure_and_retry(frameworks, live_item):
    item = live_item(frameworks, ROOT / "examples/plain_sdk_agent.py")

    assert [(turn["step_type"], turn["text"]) for turn in item["conversation"]] == [
        ("system", "You are the booker. Reserve rooms."),
        ("user", "Reserve one double for two nights."),
        ("thought", "Starting with the place closest to the river."),
        ("action", 'book_hotel(name="Hotel Azul")'),
        ("error", "no rooms left on those dates"),
        ("thought", "That one is full, so I am trying the next."),
        ("action", 'book_hotel(name="Casa Verde")'),
        ("observation", "Confirmed under reference CV-7731"),
        ("answer", "The second choice had space and is now reserved."),
    ]
    assert (item["usage"]["input_tokens"], item["usage"]["output_tokens"]) == (931, 65)


@pytest.mark.parametrize(("script", "mode"), [("google_adk.py", "true"), ("openai_log_records.py", "event_only")])
def test_attach_reads_content_that_is_only_in_log_records(script, mode, log_emitters, live_item):
    assert faults(live_item(log_emitters, AGENTS / script, **{CAPTURE: mode})) == []


@pytest.mark.parametrize("script", ["google_adk.py", "openai_log_records.py"])
def test_with_content_off_the_item_names_the_switch(script, log_emitters, live_item):
    item = live_item(log_emitters, AGENTS / script)

    assert any(CAPTURE in warning["message"] for warning in item["warnings"])
    assert item["usage"]["input_tokens"] == 5410


def test_an_agent_with_no_tracing_code_is_traced_through_the_entry_point(frameworks, live_item):
    settings = {"OTEL_TRACES_EXPORTER": "runtree", "OTEL_RUNTREE_TO": "runs/"}
    # The distro would otherwise look for the gRPC exporter, and give up on tracing too when it is not installed.
    settings |= {"OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}

    assert faults(live_item(frameworks, AGENTS / "untouched.py", ["opentelemetry-instrument"], **settings)) == []
