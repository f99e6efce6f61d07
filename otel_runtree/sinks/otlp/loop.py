"""Marks exported spans, so that a sidecar recognises its own export if a target leads back to it.

The mark is a resource attribute, since a Collector on the way would drop a header. It lists every exporter that the
spans have passed, so one sidecar may feed another, and a ring of them is noticed too.
"""

from __future__ import annotations

import os

from msgspec.structs import replace

from otel_runtree.model.span import Origin

_EXPORTED_BY = "runtree.exported_by"
_THIS_PROCESS = os.urandom(8).hex()


def mark_as_exported(origin: Origin) -> Origin:
    return replace(origin, resource={**origin.resource, _EXPORTED_BY: [*_exporters(origin), _THIS_PROCESS]})


def is_own_export(origin: Origin) -> bool:
    """Whether records of this origin were exported by this process, or by its forked parent or children."""
    return _THIS_PROCESS in _exporters(origin)


def _exporters(origin: Origin) -> list[object]:
    exporters = origin.resource.get(_EXPORTED_BY)
    return list(exporters) if isinstance(exporters, list | tuple) else []
