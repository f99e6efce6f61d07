"""Sends labels to Langfuse as scores. Langfuse replaces a score that has the same id and the same timestamp."""

from __future__ import annotations

import base64
import os
from collections.abc import Sequence
from typing import Any

import msgspec

from otel_runtree.labels.targets.evaluations import BatchRefused, Evaluation
from otel_runtree.model.settings import SettingError
from otel_runtree.sinks.base import Refused
from otel_runtree.sinks.http import HttpEndpoint, parse_address
from otel_runtree.sinks.settings import SinkSettings

_SCORES = "/api/public/scores"
_MAX_TEXT = 500  # This is Langfuse's limit on the value of a text score. The comment holds all of it.


class Langfuse:
    # Only recent servers take a list of scores.
    batch_size = 1

    def __init__(self, url: str, settings: SinkSettings) -> None:
        keys = [os.environ.get(f"LANGFUSE_{kind}_KEY", "").strip() for kind in ("PUBLIC", "SECRET")]
        headers = {}
        if not parse_address(url).auth:
            if not all(keys):
                raise SettingError("Langfuse needs LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY")
            headers["Authorization"] = f"Basic {base64.b64encode(':'.join(keys).encode()).decode()}"
        self._endpoint = HttpEndpoint(url, settings, headers)
        self.name = f"langfuse+{self._endpoint.name}"

    def send(self, evaluations: Sequence[Evaluation]) -> None:
        for evaluation in evaluations:
            body = msgspec.json.encode(_score(evaluation))
            reply = self._endpoint.request("POST", _SCORES, body, {"Content-Type": "application/json"})
            if reply.status in (207, 400, 413):
                raise BatchRefused(self._endpoint.safe_for_log(reply.text))
            self._endpoint.check(reply)
            if reply.content_type.startswith("text/html"):
                raise Refused(f"{self._endpoint.name} does not answer as Langfuse does; check the address")

    def withdraw(self, evaluation_id: str) -> bool:
        reply = self._endpoint.request("DELETE", f"{_SCORES}/{evaluation_id}")
        if reply.status != 404:
            self._endpoint.check(reply)
        return True

    def close(self) -> None:
        self._endpoint.close()


def _score(evaluation: Evaluation) -> dict[str, Any]:
    value: str | float
    if evaluation.score is not None:
        data_type, value = "BOOLEAN" if isinstance(evaluation.row.value, bool) else "NUMERIC", evaluation.score
    elif evaluation.label is not None:
        data_type, value = "CATEGORICAL", evaluation.label
    else:
        data_type, value = "TEXT", (evaluation.explanation or "")[:_MAX_TEXT]
    score = {
        "id": evaluation.id,
        "timestamp": evaluation.timestamp,
        "traceId": evaluation.row.trace_id,
        # Langfuse shows a score with no observation as the whole trace's.
        "observationId": evaluation.row.span_id if evaluation.row.level == "turn" else None,
        "name": evaluation.name,
        "dataType": data_type,
        "value": value,
        "comment": evaluation.explanation,
        "metadata": evaluation.metadata,
    }
    return {key: value for key, value in score.items() if value is not None}
