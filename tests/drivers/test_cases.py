"""`cases()`, and the `case_id` of the runs that start inside `with case:`."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import otel_runtree
from otel_runtree import Case

CHAT = [{"role": "user", "content": "Hi"}, {"role": "user", "content": "Refund it"}]


def saved(tmp_path, *rows, encoding="utf-8", end="\n"):
    path = tmp_path / "cases.jsonl"
    path.write_bytes("".join(json.dumps(row, ensure_ascii=False) + end for row in rows).encode(encoding))
    return path


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n")])
def test_a_file_as_an_editor_or_a_shell_saves_it(tmp_path, encoding, end):
    rows = {"input": "Café\u2028open?"}, {"id": 7, "input": CHAT, "target": "Done.", "metadata": {"runs": 2}}
    plain, chat = otel_runtree.cases(saved(tmp_path, *rows, encoding=encoding, end=end))
    assert (plain.input, plain.user_messages, plain.target) == ("Café\u2028open?", ["Café\u2028open?"], None)
    assert (str(chat), chat.input, chat.user_messages, chat.metadata) == ("7", CHAT, ["Hi", "Refund it"], {"runs": 2})


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "holds no case"),
        ([{"input": "a"}, {"question": "b"}], "line 2: Object missing required field `input`"),
        ([{"id": "x", "input": "a"}, {"id": "x", "input": "b"}], "line 2: an earlier line has the id x"),
        ([{"input": "a", "cases_version": 2}], "upgrade otel-runtree"),
        ([[{"input": "a"}]], "Each line must be one case"),
    ],
)
def test_a_file_that_would_lose_a_case_is_refused(tmp_path, rows, cause):
    with pytest.raises(ValueError, match=cause):
        otel_runtree.cases(saved(tmp_path, *rows))


def run_agent(provider, name):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, "input.value": "Where is it?"}
    provider.get_tracer("app").start_span("invoke_agent", attributes=attributes).end()


@pytest.fixture(params=["capture", "processor"])
def record(request, tmp_path):
    """Calls a function with a provider, and returns the items by their agent's name."""

    def recorded(play):
        provider = TracerProvider()
        if request.param == "capture":
            with otel_runtree.capture(tracer_provider=provider) as items:
                play(provider)
        else:
            provider.add_span_processor(otel_runtree.RunTreeSpanProcessor(tmp_path / "runs"))
            play(provider)
            provider.shutdown()
            items = otel_runtree.load(tmp_path / "runs")
        return {item.agent_name: item for item in items}

    return recorded


def test_each_run_has_the_case_that_it_started_in(record):
    x, y = Case("x", "a"), Case("y", "b")

    async def task(provider, case, name):
        with case:
            await asyncio.sleep(0)
            run_agent(provider, name)
            await asyncio.to_thread(run_agent, provider, f"{name} again")

    async def bystander(provider):
        run_agent(provider, "bystander")

    async def together(provider):
        await asyncio.gather(
            task(provider, x, "x1"), task(provider, y, "y1"), task(provider, x, "x2"), bystander(provider)
        )

    def in_thread(provider):
        with y:
            run_agent(provider, "y thread")

    def play(provider):
        asyncio.run(together(provider))
        with x, ThreadPoolExecutor() as pool:
            pool.submit(in_thread, provider).result()
            with pytest.raises(KeyError), y:
                raise KeyError
            run_agent(provider, "x after y")
        run_agent(provider, "later")

    items = record(play)
    assert len(items) == 10
    assert all(item.case_id == (name[0] if name[0] in "xy" else None) for name, item in items.items())
    assert items["x1"].case_attempt == items["x1 again"].case_attempt != items["x2"].case_attempt


def test_a_thread_has_the_case_in_whose_block_it_was_started(record):
    async def in_a_task(provider):
        with Case("z", "c"), ThreadPoolExecutor() as pool:
            pool.submit(run_agent, provider, "started by any task").result()

    def play(provider):
        with ThreadPoolExecutor(1) as lasting:
            with Case("x", "a"):
                run_agent(provider, "main")
                lasting.submit(run_agent, provider, "started in x").result()
            lasting.submit(run_agent, provider, "between").result()
            with Case("y", "b"), ThreadPoolExecutor() as pool:
                pool.submit(run_agent, provider, "started in y").result()
                lasting.submit(run_agent, provider, "left over from x").result()
        asyncio.run(in_a_task(provider))

    items = record(play)
    assert len(items) == 6
    marked = {name: item.case_id for name, item in items.items() if item.case_id}
    assert marked == {"main": "x", "started in x": "x", "started in y": "y"}
    assert items["main"].case_attempt == items["started in x"].case_attempt


def test_a_span_around_the_loop_does_not_join_the_cases(record):
    def play(provider):
        with provider.get_tracer("app").start_as_current_span("suite") as suite:
            for name in "xy":
                with Case(name, "a"):
                    run_agent(provider, name)
            assert trace.get_current_span() is suite

    assert {name: item.case_id for name, item in record(play).items()} == {"x": "x", "y": "y"}


def test_an_exception_that_no_run_recorded_fails_the_attempt(record):
    def play(provider):
        with pytest.raises(KeyError), Case("x", "a"):
            run_agent(provider, "desk")
            raise KeyError("no such city")

    desk, failure = sorted(record(play).values(), key=lambda item: item.status, reverse=True)
    assert (desk.status, failure.status, failure.case_attempt) == ("success", "error", desk.case_attempt)
    assert [turn.step_type for turn in failure.conversation] == ["error"]
    assert "no such city" in failure.conversation[0].text


@pytest.mark.parametrize(("error", "is_in_a_run"), [(KeyError, True), (KeyboardInterrupt, False)])
def test_a_recorded_exception_or_an_interruption_adds_no_run(record, error, is_in_a_run):
    def play(provider):
        tracer = provider.get_tracer("app")
        with (
            pytest.raises(error),
            Case("x", "a"),
            tracer.start_as_current_span("app") if is_in_a_run else nullcontext(),
        ):
            run_agent(provider, "desk")
            raise error

    assert list(record(play)) == ["desk"]


_WITH_AN_EXPORTER = """
import otel_runtree
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
with otel_runtree.Case("x", "a"):
    trace.get_tracer("app").start_span("desk", attributes={"gen_ai.operation.name": "invoke_agent"}).end()
"""


def test_a_program_that_only_exports_spans_marks_them_too(tmp_path):
    (tmp_path / "spans.json").write_bytes(subprocess.check_output([sys.executable, "-c", _WITH_AN_EXPORTER]))
    assert [item.case_id for item in otel_runtree.convert(tmp_path / "spans.json")] == ["x"]
