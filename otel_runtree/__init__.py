"""Turn an AI agent's OpenTelemetry spans into a run tree and a clean conversation.

The names in `__all__`, and those of `otel_runtree.tasks`, are the public surface. Every other module is private.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otel_runtree.finished import FinishedTrace
    from otel_runtree.inprocess.attach import attach
    from otel_runtree.inprocess.exporter import RunTreeSpanExporter
    from otel_runtree.inprocess.processor import RunTreeSpanProcessor
    from otel_runtree.item import Item
    from otel_runtree.offline.convert import ConvertError, convert
    from otel_runtree.sinks.base import Refused, Sink

__all__ = [
    "ConvertError",
    "FinishedTrace",
    "Item",
    "Refused",
    "RunTreeSpanExporter",
    "RunTreeSpanProcessor",
    "Sink",
    "attach",
    "convert",
]

# Imported on first use: an agent does not load the file readers, nor a command the SDK.
_MODULE_OF = {
    "ConvertError": "offline.convert",
    "FinishedTrace": "finished",
    "Item": "item",
    "Refused": "sinks.base",
    "RunTreeSpanExporter": "inprocess.exporter",
    "RunTreeSpanProcessor": "inprocess.processor",
    "Sink": "sinks.base",
    "attach": "inprocess.attach",
    "convert": "offline.convert",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
