import pytest

from tests.drivers.live.agents import items_in, script, tools_of

LIMITS = """
    otel_runtree.attach()
    with agent(tracer) as root:
        for n in range(200):
            root.set_attribute(f"key{n}", n)
            root.add_event("event")
        print(root.dropped_attributes > 0, root.dropped_events > 0)
"""

EMIT = """
    import warnings
    from importlib import import_module
    from opentelemetry.sdk.version import __version__
    MINOR = int(__version__.split(".")[1])
    logs = import_module("opentelemetry.logs" if MINOR >= 46 else "opentelemetry._logs")

    def emit(name, body):
        if MINOR >= 39:
            logs.get_logger("test").emit(logs.LogRecord(event_name=name, body=body))
        else:
            from opentelemetry._events import Event, get_event_logger
            get_event_logger("test").emit(Event(name, body=body))

    def chat():
        model = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "some-model"}
        with tracer.start_as_current_span("chat", attributes=model):
            emit("gen_ai.user.message", {"content": "Is it raining?"})
            emit("gen_ai.choice", {"index": 0, "message": {"role": "assistant", "content": "Not yet."}})
"""


def texts(folder):
    (item,) = items_in(folder).values()
    return [turn["text"] for turn in item["conversation"]]


def test_it_installs_a_provider_and_the_exit_writes_the_items(tmp_path):
    done = script(tmp_path, "otel_runtree.attach('a/', 'b.jsonl'); print(run(tracer))")
    assert list(items_in(tmp_path / "a")) == [done.stdout.strip()]
    assert (len((tmp_path / "b.jsonl").read_text().splitlines()), done.stderr) == (1, "")


def test_it_joins_the_provider_that_is_there(tmp_path):
    code = """
        trace.set_tracer_provider(provider := TracerProvider(shutdown_on_exit=False))
        otel_runtree.attach()
        run(provider.get_tracer("own"))
    """
    assert script(tmp_path, code).stderr == ""
    assert len(items_in(tmp_path / "runs")) == 1


@pytest.mark.slow
def test_a_provider_that_takes_no_processors_gets_a_warning(tmp_path):
    done = script(tmp_path, "trace.set_tracer_provider(trace.NoOpTracerProvider()); otel_runtree.attach(); run(tracer)")
    assert "NoOpTracerProvider takes no span processors" in done.stderr


@pytest.mark.slow
def test_the_caps_are_lifted_unless_the_user_set_them(tmp_path):
    assert script(tmp_path, LIMITS).stdout == "False False\n"
    assert script(tmp_path, LIMITS, OTEL_ATTRIBUTE_COUNT_LIMIT="50").stdout == "True False\n"
    assert script(tmp_path, LIMITS, OTEL_SPAN_EVENT_COUNT_LIMIT="50").stdout == "False True\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "join", ["otel_runtree.attach()", "own.add_span_processor(otel_runtree.RunTreeSpanProcessor())"]
)
@pytest.mark.parametrize(
    ("limits", "dropped"),
    [("", "False False"), ("max_span_attributes=50", "True False"), ("max_events=9", "False True")],
)
def test_the_caps_of_the_users_own_provider_are_lifted_unless_given(tmp_path, join, limits, dropped):
    own = f"""
    from opentelemetry.sdk.trace import SpanLimits
    trace.set_tracer_provider(own := TracerProvider(span_limits=SpanLimits({limits})))
    (tracer := own.get_tracer("made before the processor")).start_span("earlier").end()
    {join}
    tracer.start_span("first").end()"""
    assert script(tmp_path, own + LIMITS.replace("otel_runtree.attach()", "")).stdout.strip() == dropped


@pytest.mark.slow
def test_attaching_again_does_not_write_twice(tmp_path):
    code = """
        assert otel_runtree.attach("-") is otel_runtree.attach("-")
        otel_runtree.attach("-", detail="spans")
        run(tracer)
    """
    done = script(tmp_path, code)
    assert (len(done.stdout.splitlines()), done.stderr) == (1, "")


def test_messages_that_exist_only_in_log_records_reach_the_item(tmp_path):
    script(tmp_path, EMIT + "\n    otel_runtree.attach(); chat()")
    assert texts(tmp_path / "runs") == ["Is it raining?", "Not yet."]


@pytest.mark.slow
def test_it_joins_the_logger_provider_that_is_there(tmp_path):
    code = """
    sdk = import_module(logs.__name__.replace("opentelemetry", "opentelemetry.sdk"))
    logs.set_logger_provider(own := sdk.LoggerProvider())
    otel_runtree.attach(); chat()
    assert logs.get_logger_provider() is own
    """
    script(tmp_path, EMIT + code)
    assert texts(tmp_path / "runs") == ["Is it raining?", "Not yet."]


@pytest.mark.slow
def test_the_logger_provider_can_be_left_alone(tmp_path):
    script(tmp_path, EMIT + "\n    otel_runtree.attach(logs=False); chat()")
    assert "Not yet." not in texts(tmp_path / "runs")


@pytest.mark.slow
def test_an_exit_in_the_middle_of_a_run_writes_it_as_incomplete(tmp_path):
    code = """
        otel_runtree.attach()
        start_tool(tracer, "search", tracer.start_span("invoke_agent planner", attributes=AGENT)).end()
        sys.exit(3)
    """
    script(tmp_path, code, status=3)
    (item,) = items_in(tmp_path / "runs").values()
    assert (item["complete"], tools_of(item)) == (False, ["search"])


@pytest.mark.slow
def test_the_exporter_is_found_by_its_entry_point_and_flushed_at_exit(tmp_path):
    code = """
        from opentelemetry.sdk._configuration import _OTelSDKConfigurator
        _OTelSDKConfigurator().configure()
        run(tracer)
    """
    script(tmp_path, code, OTEL_TRACES_EXPORTER="runtree", OTEL_RUNTREE_TO="out/")
    assert len(items_in(tmp_path / "out")) == 1


def test_attaching_loads_nothing_heavy(tmp_path):
    loaded = set(script(tmp_path, "otel_runtree.attach(); print(*sys.modules)").stdout.split())
    assert not loaded & {"grpc", "aiohttp", "click", "rich", "sqlite3", "urllib3", "google.protobuf"}


@pytest.mark.slow
def test_an_engine_on_a_thread_imports_no_other_package_to_price_an_item(tmp_path):
    """An import on our thread can race with the agent's own import of the same package, or with its fork."""
    code = """
        processor = otel_runtree.attach("runs/", redactor=str)
        before = set(sys.modules)
        call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4.1", "gen_ai.usage.input_tokens": 1000}
        tracer.start_span("chat", attributes=call).end()
        processor.force_flush()
        print(*{name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names)
    """
    assert script(tmp_path, code).stdout.split() == []
    (item,) = items_in(tmp_path / "runs").values()
    assert item["usage"]["cost_usd"] == 0.002
