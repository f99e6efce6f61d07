"""`attach`, which adds the processor to the global providers, and installs them if there are none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_runtree.drivers.helper.config import resolve_config
from otel_runtree.drivers.inprocess.logs import join_logger_provider
from otel_runtree.drivers.inprocess.processor import RunTreeSpanProcessor
from otel_runtree.drivers.inprocess.span_limits import lift_caps_of_provider
from otel_runtree.drivers.live.counts import log
from otel_runtree.sinks.targets import Target

_attached: list[tuple[object, RunTreeSpanProcessor]] = []


def global_tracer_provider() -> Any:
    """The global provider, which is installed here if there is none yet."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(TracerProvider())
    return trace.get_tracer_provider()


def attach(*targets: Target, logs: bool = True, **settings: Any) -> RunTreeSpanProcessor:
    """Write one item for each agent run in this process to the targets.

    Joins the global tracer provider and, unless `logs` is false, the global logger provider, and installs either if
    there is none yet. A second call with the same targets, as when a notebook cell runs again, replaces the first.
    """
    if earlier := _reuse_or_shut_down_earlier(targets, settings):
        return earlier
    processor = RunTreeSpanProcessor(*targets, **settings)
    provider = global_tracer_provider()
    if not hasattr(provider, "add_span_processor"):
        log.warning("%s takes no span processors, so no item will be written.", type(provider).__name__)
        processor._lifecycle.shut_down_for_replacement()
        return processor
    lift_caps_of_provider(provider)
    provider.add_span_processor(processor)
    if logs:
        join_logger_provider(processor.log_processor, getattr(provider, "resource", None))
    _attached.append((provider, processor))
    return processor


def _reuse_or_shut_down_earlier(targets: Sequence[Target], settings: dict[str, Any]) -> RunTreeSpanProcessor | None:
    """Return an open processor that has these targets and settings. One that has only the targets is shut down."""
    provider = trace.get_tracer_provider()
    open_ones = [earlier for owner, earlier in _attached if owner is provider and not earlier._lifecycle.is_closed]
    if not open_ones:
        return None
    config = resolve_config(targets, settings, sees_starts=True)
    for earlier in open_ones:
        if earlier._lifecycle.config == config:
            return earlier
        if earlier._lifecycle.config.live.targets == config.live.targets:
            earlier._lifecycle.shut_down_for_replacement()
    return None
