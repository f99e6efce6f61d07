"""A real Phoenix server on SQLite, on loopback, with its telemetry off."""

import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from integration.environments import environment, free_port
from integration.servers import running

# Phoenix 20.26 does not start on opentelemetry-sdk 1.46.
REQUIREMENTS = ("arize-phoenix==20.26.1", "opentelemetry-sdk==1.44.*", "opentelemetry-instrumentation>=0.60b0")

# PHOENIX_HOST does not cover its gRPC port, which it opens on every interface.
START_ON_LOOPBACK = """
from grpc.aio._server import Server
bind = Server.add_insecure_port
Server.add_insecure_port = lambda server, address: bind(server, address.replace("[::]", "127.0.0.1"))
from phoenix.server.main import main
main()
"""


@dataclass
class Phoenix:
    pid: int
    http_port: int
    grpc_port: int
    database: Path

    def query(self, sql, *parameters):
        with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True, timeout=30)) as connection:
            return connection.execute(sql, parameters).fetchall()

    def stored_spans(self):
        return self.query("SELECT count(*) FROM spans")[0][0]


@contextmanager
def running_phoenix(folder):
    http_port, grpc_port = free_port(), free_port()
    settings = {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(http_port),
        "PHOENIX_GRPC_PORT": str(grpc_port),
        "PHOENIX_WORKING_DIR": str(folder),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
        "PHOENIX_ENABLE_MCP_SERVER": "false",
    }
    command = [environment("phoenix", *REQUIREMENTS) / "python", "-c", START_ON_LOOPBACK, "serve"]
    with running(command, folder, [http_port, grpc_port], settings) as process:
        yield Phoenix(process.pid, http_port, grpc_port, folder / "phoenix.db")
