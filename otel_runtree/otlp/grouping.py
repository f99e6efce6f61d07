"""Groups spans by resource and scope, as both OTLP encoders must."""

from __future__ import annotations

from collections.abc import Sequence

from otel_runtree.model.span import Span


def by_origin(spans: Sequence[Span]) -> list[list[list[Span]]]:
    """Spans by resource and then by scope, each group in the order of its first span."""
    resources: dict[str, dict[str, list[Span]]] = {}
    groups: dict[int, list[Span]] = {}
    for span in spans:
        origin = span.origin
        if id(origin) not in groups:
            # Equal origins are separate objects once they have been through a journal, and their dicts have no hash.
            scopes = resources.setdefault(repr((origin.resource, origin.resource_schema_url)), {})
            groups[id(origin)] = scopes.setdefault(repr(origin), [])
        groups[id(origin)].append(span)
    return [list(scopes.values()) for scopes in resources.values()]
