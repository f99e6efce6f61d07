"""A real MLflow server on SQLite, on loopback, with its telemetry off."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from integration.environments import environment, free_port
from integration.servers import running

REQUIREMENTS = ("mlflow==3.18.2",)
OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


@dataclass
class MLflow:
    port: int
    python: Path
    """An interpreter that has MLflow's client. Run it with `OFFLINE` in its environment."""

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"


@contextmanager
def running_mlflow(folder):
    """Its default experiment has the id 0, which `/v1/traces` wants in the header `x-mlflow-experiment-id`."""
    port, programs = free_port(), environment("mlflow", *REQUIREMENTS)
    command = [programs / "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with running([*command, "--backend-store-uri", "sqlite:///mlflow.db"], folder, [port], OFFLINE):
        yield MLflow(port, programs / "python")
