"""Sends labels to Langfuse as scores.

A changed label updates its score if that is recent and in the right place. Otherwise the score is deleted and a new one
is sent: a score's trace and environment cannot be changed, and servers that ignore our timestamp keep both scores once
they have forgotten the first request. A deleted id is not used again, since the deletion is queued and may come last.
"""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from otel_runtree.dialects.conventions.langfuse import made_up_top_id
from otel_runtree.labels.targets.evaluations import Delivery, Evaluation, NotTaken, Place, digest
from otel_runtree.model.settings import SettingError
from otel_runtree.sinks.base import Refused
from otel_runtree.sinks.http import HttpEndpoint, HttpReply, parse_address
from otel_runtree.sinks.settings import SinkSettings

_SCORES = "/api/public/scores"
_MAX_TEXT = 500  # This is Langfuse's limit on the value of a text score, in UTF-16 units. The comment holds all of it.
_MAX_ENVIRONMENT = 40
# Langfuse Cloud keeps a score's first request for 60 days. This leaves room for servers that keep it for a month.
_UPDATABLE_FOR = timedelta(days=28)
_UUID_WITHOUT_DASHES = re.compile(r"[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}")
# One random trace id in 64 has that shape too, so only a far larger share is a sign of UUIDs.
_SHARE_OF_UUIDS = 1 / 4


class Langfuse:
    # Only recent servers take a list of scores.
    batch_size = 1
    deletes = True
    # The server holds a new score back for up to 15 seconds, and its workers may be behind.
    queue_seconds = 300

    def __init__(self, url: str, settings: SinkSettings) -> None:
        keys = [os.environ.get(f"LANGFUSE_{kind}_KEY", "").strip() for kind in ("PUBLIC", "SECRET")]
        headers = {}
        if not (login := parse_address(url).auth):
            if not all(keys):
                raise SettingError("Langfuse needs LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY")
            headers["Authorization"] = f"Basic {base64.b64encode(':'.join(keys).encode()).decode()}"
        self._endpoint = HttpEndpoint(url, settings, headers)
        self.name = f"langfuse+{self._endpoint.name}"
        self._public_key = login.partition(":")[0] if login else keys[0]

    def account(self) -> str:
        """A project may have several keys. The key stands for it only behind a proxy that lacks this route."""
        reply = self._endpoint.request("GET", "/api/public/projects")
        if reply.status not in (403, 404, 405, 501):
            self._check(reply)
        try:
            return digest(msgspec.json.decode(reply.body)["data"][0]["id"], size=8)
        except (ValueError, LookupError, TypeError):
            return digest(self._public_key, size=8)

    def place(self, evaluation: Evaluation) -> Place:
        traced, row = evaluation.traced, evaluation.row
        environment = _environment(traced.environment if traced else None)
        if traced and traced.session_id and row.level == "run" and not row.span_id:
            return {"sessionId": traced.session_id} | environment
        trace_id, span_id = evaluation.own_ids()
        # A trace that Langfuse has from anywhere else came to it as OTLP, under our ids.
        if (source := evaluation.source_ids) and source.format == "langfuse":
            if source.trace_id is None:
                raise NotTaken("the id that their trace has in Langfuse is masked in the item")
            trace_id, span_id = source.trace_id, evaluation.original_ids()[1]
        # Langfuse shows a score with no observation as the whole trace's.
        observation = {"observationId": span_id} if span_id and row.level == "turn" else {}
        return {"traceId": trace_id} | observation | environment

    def doubt(self, evaluations: Sequence[Evaluation]) -> str | None:
        traces = {found.row.trace_id or "": found.traced for found in evaluations if not found.source_ids}
        doubted = set(filter(_UUID_WITHOUT_DASHES.fullmatch, traces))
        if len(doubted) <= len(traces) * _SHARE_OF_UUIDS:
            doubted.clear()
        # Only an item from an export of Langfuse has this span.
        doubted |= {key for key, traced in traces.items() if traced and made_up_top_id(key) in traced.top_span_ids}
        if not doubted:
            return None
        return (
            f"{len(doubted)} trace(s) seem to be from an export of Langfuse, but no item has their original ids. If "
            "those were UUIDs or free text, their scores attach to nothing until you convert the export again, which "
            "keeps the labels"
        )

    def remote_id(self, evaluation: Evaluation, earlier: str | None, created_at: datetime | None) -> str:
        if earlier is None:
            return evaluation.id
        return earlier if created_at and self.can_repeat(created_at) else digest(earlier)

    def can_repeat(self, created_at: datetime) -> bool:
        return datetime.now(UTC) - created_at < _UPDATABLE_FOR

    def send(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            body = msgspec.json.encode(_score(delivery))
            reply = self._endpoint.request("POST", _SCORES, body, {"Content-Type": "application/json"})
            if reply.status in (207, 400, 413):
                raise NotTaken(self._endpoint.safe_for_log(reply.text))
            self._check(reply)

    def delete(self, remote_id: str) -> None:
        reply = self._endpoint.request("DELETE", f"{_SCORES}/{remote_id}")
        # Older servers answer 404 in JSON for a score that they lack. Any other 404 is from a wrong address or a proxy.
        if not (reply.status == 404 and reply.content_type.startswith("application/json")):
            self._check(reply)

    def close(self) -> None:
        self._endpoint.close()

    def _check(self, reply: HttpReply) -> None:
        self._endpoint.check(reply)
        if reply.content_type.startswith("text/html"):
            raise Refused(f"{self._endpoint.name} does not answer as Langfuse does; check the address")


def _environment(name: str | None) -> Place:
    """The server's name for a trace's environment. It reserves a prefix, and puts odd names in `default`."""
    name = re.sub(r"^(langfuse[-_]?)+", "", (name or "").lower())[:_MAX_ENVIRONMENT]
    return {"environment": name} if re.fullmatch(r"[a-z0-9_-]+", name) and name != "default" else {}


def _score(delivery: Delivery) -> dict[str, Any]:
    evaluation = delivery.evaluation
    value: str | float
    if evaluation.score is not None:
        data_type, value = "BOOLEAN" if isinstance(evaluation.row.value, bool) else "NUMERIC", evaluation.score
    elif evaluation.label is not None:
        data_type, value = "CATEGORICAL", evaluation.label
    else:
        units = (evaluation.explanation or "").encode("utf-16-le")[: 2 * _MAX_TEXT]
        data_type, value = "TEXT", units.decode("utf-16-le", errors="ignore")
    return {
        "id": delivery.remote_id,
        "timestamp": delivery.timestamp,
        **delivery.place,
        "name": evaluation.name,
        "dataType": data_type,
        "value": value,
        # An update keeps any field that it leaves out, so a missing comment is sent as null.
        "comment": evaluation.explanation,
        "metadata": evaluation.metadata,
    }
