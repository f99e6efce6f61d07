"""LangGraph with MLflow's autologging, exported over OTLP."""

import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces"
os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"

import langgraph_team
import mlflow

mlflow.langchain.autolog()
print(langgraph_team.run())
