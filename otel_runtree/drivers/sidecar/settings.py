"""The sidecar's settings."""

from __future__ import annotations

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from platformdirs import user_state_path

from otel_runtree.drivers.live.delivery import name_targets
from otel_runtree.drivers.live.settings import Count, LiveSettings, Megabytes
from otel_runtree.model.settings import SettingError, setting

_Timeout = Annotated[float, Meta(gt=0, le=1e6)]


def _with_larger_default(name: str, default: Any) -> Any:
    """A setting of `LiveSettings` with a larger default, since here spans arrive in batches from many places."""
    return dataclasses.field(default=default, metadata=LiveSettings.__dataclass_fields__[name].metadata)


def _token(given: Any) -> str:
    if not (isinstance(given, str) and given.strip() and given.isascii() and given.strip().isprintable()):
        raise ValueError("a token must be printable ASCII, and not empty")
    return given.strip()


@dataclass(frozen=True)
class SidecarSettings(LiveSettings):
    grace: float = _with_larger_default("grace", 2.0)
    gap_wait: float = _with_larger_default("gap_wait", 10.0)
    retention: float = _with_larger_default("retention", 3600.0)

    grpc: str = setting("127.0.0.1:4317", "HOST:PORT for OTLP over gRPC, or off. Port 0 picks a free one.")
    http: str = setting("127.0.0.1:4318", "HOST:PORT for OTLP over HTTP, /healthz and /metrics, or off.")
    token: str | None = setting(None, "Senders must show this bearer token.", _token, secret=True)
    allow_unauthenticated: bool = setting(False, "Listen beyond loopback without a token.", bool)
    tls_cert: Path | None = setting(None, "Serve both protocols over TLS with this PEM certificate.", Path)
    tls_key: Path | None = setting(None, "Its private key, unless the certificate's file holds it.", Path)
    max_request_mb: float = setting(64.0, "Refuse a larger request, also after decompression.", Megabytes)
    max_request_spans: int = setting(100_000, "Refuse a request with more spans or log records.", Count)
    max_inflight_mb: float = setting(1024.0, "Megabytes of requests that may be under way, on disk.", Megabytes)
    max_connections: int = setting(2048, "Connections on each port. HTTP closes its quietest to make room.", Count)
    read_timeout: float = setting(30.0, "Seconds in which a request must arrive whole.", _Timeout)
    workers: int | None = setting(None, "Processes that convert traces.  [default: the cores, 4 at most]", Count)
    conversion_timeout: float = setting(600.0, "Seconds after which a conversion counts as a crash.", _Timeout)

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise SettingError("tls_key needs tls_cert")

    @property
    def state_folder(self) -> Path:
        """By default each set of targets has its own, so that one project's backlog never goes to another's."""
        targets = "\n".join(sorted(name_targets(self.targets))).encode(errors="surrogateescape")
        return self.state or default_states() / hashlib.sha256(targets).hexdigest()[:16]


def default_states() -> Path:
    return user_state_path("otel-runtree") / "sidecars"
