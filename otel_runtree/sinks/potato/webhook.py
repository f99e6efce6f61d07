"""Items to Potato's webhook."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from otel_runtree.item import Item
from otel_runtree.sinks.base import NoteStore
from otel_runtree.sinks.http import parse_address
from otel_runtree.sinks.potato.ingest import IngestSink
from otel_runtree.sinks.settings import SinkSettings

_ROUTE = "/api/traces/webhook"


class PotatoSink(IngestSink):
    def __init__(self, url: str, settings: SinkSettings, notes: NoteStore | None) -> None:
        address = parse_address(url.partition("+")[2])
        prefix = (address.path or "").rstrip("/").removesuffix(_ROUTE)
        # Left to guess, Potato reads an item with a top-level `run_type` or `runs` as LangSmith's.
        query = "&".join(filter(None, ["format=generic", address.query]))
        super().__init__(address._replace(path=prefix + _ROUTE, query=query).url, settings, notes, {})
        self.name = "potato+" + self._endpoint.name.removesuffix(_ROUTE)

    def _encode(self, item: Item, potato_id: str) -> bytes:
        if potato_id != item.id:
            item = replace(item, id=potato_id, trace_id=item.trace_id or item.id)
        if item.extra and "steps" in item.extra:
            # The webhook rejects any `steps` but those of a browser agent.
            item = replace(item, extra={"original_steps" if k == "steps" else k: v for k, v in item.extra.items()})
        return item.to_json()

    def _says_not_stored(self, answer: dict[str, Any]) -> bool:
        return answer.get("error") == "Failed to inject trace"
