"""A real MLflow server shows the cost that we forward."""

import json
import subprocess
import sys

import pytest
import urllib3

import otel_runtree
from integration.mlflow import running_mlflow
from tests.builders import CORPUS


def test_mlflow_adds_our_cost_up_to_the_items(tmp_path):
    capture = CORPUS / "captures/langgraph-double/traces.jsonl"
    [item] = otel_runtree.convert(capture)
    with running_mlflow(tmp_path) as mlflow:
        target = ["--to", f"otlp+{mlflow.url}", "--otlp-headers", "x-mlflow-experiment-id=0", "--sink-timeout", "60"]
        subprocess.run([sys.executable, "-m", "otel_runtree", "convert", capture, *target], check=True)
        found = urllib3.request("GET", f"{mlflow.url}/api/3.0/mlflow/traces/tr-{item.id}", timeout=60).json()
    cost = json.loads(found["trace"]["trace_info"]["trace_metadata"]["mlflow.trace.cost"])
    assert cost["total_cost"] == pytest.approx(item.usage.cost_usd)
