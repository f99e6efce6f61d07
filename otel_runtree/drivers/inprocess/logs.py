"""Receives log records, where some instrumentations put the messages. The SDK has moved their API since 1.30."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from opentelemetry.trace import TraceFlags

from otel_runtree.drivers.live.counts import log
from otel_runtree.drivers.live.untraced import OWN_TRACE_ID
from otel_runtree.model.span import EVALUATION_NAME


class LogProcessor:
    """A LogRecordProcessor for any SDK version. The span processor flushes and shuts down for both."""

    def __init__(self, take: Callable[[Any], None]) -> None:
        self._take = take

    def on_emit(self, log_record: Any) -> None:
        record = log_record.log_record
        unsampled = record.trace_flags is not None and not record.trace_flags & TraceFlags.SAMPLED
        if record.trace_id != OWN_TRACE_ID and ((record.trace_id and not unsampled) or _is_score(record)):
            self._take(log_record)

    emit = on_emit  # The SDK calls this name before version 1.35.

    def enabled(self, **about: Any) -> bool:
        return True

    def force_flush(self, timeout_millis: float = 0) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 0) -> None:
        pass


def _is_score(record: Any) -> bool:
    """A score is logged outside the trace that it judges, so its flags say nothing of whether that was sampled."""
    return EVALUATION_NAME in (record.attributes or ())


def join_logger_provider(processor: LogProcessor, resource: Any) -> None:
    """Add the processor to the global logger provider, or install one."""
    package = "logs" if find_spec("opentelemetry.sdk.logs") else "_logs"
    api, sdk = import_module(f"opentelemetry.{package}"), import_module(f"opentelemetry.sdk.{package}")
    provider = api.get_logger_provider()
    if _is_placeholder(provider):
        api.set_logger_provider(sdk.LoggerProvider(resource=resource))
        provider = api.get_logger_provider()
    if not hasattr(provider, "add_log_record_processor"):
        log.warning("%s takes no processors, so messages in log records are missed.", type(provider).__name__)
        return
    provider.add_log_record_processor(processor)
    if find_spec("opentelemetry.sdk._events"):
        _join_events(provider)


def _join_events(logger_provider: object) -> None:
    """Older instrumentations write messages through the events API, which has a provider of its own."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        api, sdk = import_module("opentelemetry._events"), import_module("opentelemetry.sdk._events")
        if _is_placeholder(api.get_event_logger_provider()):
            api.set_event_logger_provider(sdk.EventLoggerProvider(logger_provider))


def _is_placeholder(provider: object) -> bool:
    # Logfire's own proxy has such a name too, and does take processors.
    return type(provider).__name__.startswith("Proxy") and type(provider).__module__.startswith("opentelemetry.")
