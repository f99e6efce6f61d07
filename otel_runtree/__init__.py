"""Turn an AI agent's OpenTelemetry spans into a run tree and a clean conversation.

The names in `__all__`, and those of `otel_runtree.tasks`, are the public surface. Every other module is private.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otel_runtree.dialects.custom import Dialect
    from otel_runtree.drivers.capturing import capture
    from otel_runtree.drivers.case_file import Case, cases
    from otel_runtree.drivers.inprocess.attach import attach
    from otel_runtree.drivers.inprocess.exporter import RunTreeSpanExporter
    from otel_runtree.drivers.inprocess.processor import RunTreeSpanProcessor
    from otel_runtree.drivers.offline.convert import ConvertError, TracePart, convert, load, split_by_trace
    from otel_runtree.model.finished import FinishedTrace
    from otel_runtree.model.item import Item
    from otel_runtree.model.item_parts import RunNode, Score, ToolCall, Turn, Usage
    from otel_runtree.sinks.base import Refused, Sink

__all__ = [
    "Case",
    "ConvertError",
    "Dialect",
    "FinishedTrace",
    "Item",
    "Refused",
    "RunNode",
    "RunTreeSpanExporter",
    "RunTreeSpanProcessor",
    "Score",
    "Sink",
    "ToolCall",
    "TracePart",
    "Turn",
    "Usage",
    "attach",
    "capture",
    "cases",
    "convert",
    "load",
    "split_by_trace",
]

# Imported on first use: an agent does not load the file readers, nor a command the SDK.
_MODULE_OF = {
    "Case": "drivers.case_file",
    "ConvertError": "drivers.offline.convert",
    "Dialect": "dialects.custom",
    "FinishedTrace": "model.finished",
    "Item": "model.item",
    "Refused": "sinks.base",
    "RunNode": "model.item_parts",
    "RunTreeSpanExporter": "drivers.inprocess.exporter",
    "RunTreeSpanProcessor": "drivers.inprocess.processor",
    "Score": "model.item_parts",
    "Sink": "sinks.base",
    "ToolCall": "model.item_parts",
    "TracePart": "drivers.offline.convert",
    "Turn": "model.item_parts",
    "Usage": "model.item_parts",
    "attach": "drivers.inprocess.attach",
    "capture": "drivers.capturing",
    "cases": "drivers.case_file",
    "convert": "drivers.offline.convert",
    "load": "drivers.offline.convert",
    "split_by_trace": "drivers.offline.convert",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
