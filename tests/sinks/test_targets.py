from pathlib import Path

import pytest

from otel_runtree.model.settings import SettingError
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import open_sink, target_name


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("target", "sink"),
    [
        ("runs", "FolderSink"),
        (Path("runs.v2"), "FolderSink"),
        ("runs-2027-01-15T08:30", "FolderSink"),
        ("all.JSONL", "LinesSink"),
        ("-", "StdoutSink"),
        ("otlp+grpc://127.0.0.1:4317", "OtlpSink"),
        ("otlp+http://127.0.0.1:8000/api/traces/otel", "PotatoOtlpSink"),
        ("potato+http://127.0.0.1:8000", "PotatoSink"),
    ],
)
def test_a_target_names_its_sink(target, sink):
    assert type(open_sink(target, SinkSettings())).__name__ == sink


@pytest.mark.parametrize(
    "target",
    [
        "",
        "out.json",
        "out.csv",
        "localhost:4317",
        "127.0.0.1:4318/v1/traces",
        "http://127.0.0.1:4318",
        "otlp+grpc:4317",
        "otlp+http://",
        "potato+http://127.0.0.1:port",
        7,
    ],
)
def test_a_target_that_cannot_be_meant_is_refused_and_makes_no_folder(target, tmp_path):
    with pytest.raises(SettingError, match="as a target"):
        open_sink(target, SinkSettings())
    assert list(tmp_path.iterdir()) == []


def test_a_name_holds_no_secret():
    assert target_name("otlp+https://me:p@ss@127.0.0.1:4318/v1?key=secret") == "otlp+https://127.0.0.1:4318/v1"
    with pytest.raises(SettingError) as refusal:
        open_sink("https://me:secret@127.0.0.1/?key=secret", SinkSettings())
    assert "secret" not in str(refusal.value)


def test_a_folder_has_one_name_however_it_is_spelled(tmp_path):
    assert (
        target_name("runs/")
        == target_name(Path("./runs"))
        == open_sink("runs", SinkSettings()).name
        == str(tmp_path / "runs")
    )
    assert target_name("~/runs") == str(Path.home() / "runs")


def test_a_sink_whose_write_would_never_be_awaited_is_refused():
    class Later:
        async def write(self, trace): ...

    with pytest.raises(SettingError, match="must not be async"):
        open_sink(Later(), SinkSettings())


@pytest.mark.parametrize("name", ["out.parquet", "out.CSV"])
def test_a_tables_name_makes_no_folder_and_names_export(tmp_path, name):
    with pytest.raises(SettingError, match="otel-runtree export"):
        open_sink(tmp_path / name, SinkSettings())
    assert list(tmp_path.iterdir()) == []
