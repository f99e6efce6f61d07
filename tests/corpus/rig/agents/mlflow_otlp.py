"""MLflow, set to export over OTLP and to keep its own telemetry off."""

import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# The general endpoint would also turn on metrics export, over gRPC.
os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces"
os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"

import mlflow

__all__ = ["mlflow"]
