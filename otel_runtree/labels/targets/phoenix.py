"""Sends labels to Phoenix as annotations. Phoenix replaces an annotation with the same span, name and identifier."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from otel_runtree.labels.targets.evaluations import BatchRefused, Evaluation
from otel_runtree.model.jsontext import loads
from otel_runtree.sinks.base import Refused
from otel_runtree.sinks.http import HttpEndpoint
from otel_runtree.sinks.settings import SinkSettings

# Phoenix keeps this name for its own notes, and refuses an annotation that has it.
_RENAMED = {"note": "note_label"}


class Phoenix:
    batch_size = 100

    def __init__(self, url: str, settings: SinkSettings) -> None:
        key = os.environ.get("PHOENIX_API_KEY", "").strip()
        self._endpoint = HttpEndpoint(url, settings, {"Authorization": f"Bearer {key}"} if key else {})
        self.name = f"phoenix+{self._endpoint.name}"

    def send(self, evaluations: Sequence[Evaluation]) -> None:
        # If a run's root span never arrived, a label on the whole run goes on the trace instead.
        for kind in ("span", "trace"):
            of_kind = [evaluation for evaluation in evaluations if bool(evaluation.row.span_id) == (kind == "span")]
            if data := [_annotation(evaluation, kind) for evaluation in of_kind]:
                # Without `sync`, Phoenix answers 200 and drops an annotation whose span it lacks.
                path, body = f"/v1/{kind}_annotations?sync=true", msgspec.json.encode({"data": data})
                reply = self._endpoint.request("POST", path, body, {"Content-Type": "application/json"})
                if reply.status == 404 and b"do not exist" in reply.body:
                    raise BatchRefused(f"it has no such {kind}")
                if reply.status in (400, 413, 422):
                    raise BatchRefused(self._endpoint.safe_for_log(reply.text))
                self._endpoint.check(reply, "set PHOENIX_API_KEY" if reply.status == 401 else None)
                self._parse_reply(reply.body)

    def withdraw(self, evaluation_id: str) -> bool:
        # `delete_all` only waives the need for a time range. The identifier still narrows the deletion to one.
        query = urlencode({"identifier": _identifier(evaluation_id), "delete_all": "true"})
        for project in self._projects:
            for kind in ("span", "trace"):
                path = f"/v1/projects/{quote(project, safe='')}/{kind}_annotations?{query}"
                reply = self._endpoint.request("DELETE", path)
                if reply.status in (404, 405):
                    return False
                self._endpoint.check(reply)
        return True

    def close(self) -> None:
        self._endpoint.close()

    @cached_property
    def _projects(self) -> list[str]:
        projects: list[str] = []
        query: dict[str, str] | None = {}
        while query is not None:
            reply = self._endpoint.request("GET", f"/v1/projects?{urlencode(query)}")
            self._endpoint.check(reply)
            page = self._parse_reply(reply.body)
            projects += [project["id"] for project in page["data"]]
            query = {"cursor": page["next_cursor"]} if page.get("next_cursor") else None
        return projects

    def _parse_reply(self, body: bytes) -> dict[str, Any]:
        try:
            return msgspec.convert(loads(body), dict[str, Any])
        except ValueError:
            raise Refused(f"{self._endpoint.name} does not answer as Phoenix does; check the address") from None


def _identifier(evaluation_id: str) -> str:
    return f"otel-runtree-{evaluation_id}"


def _annotation(evaluation: Evaluation, kind: str) -> dict[str, Any]:
    return {
        f"{kind}_id": evaluation.row.span_id or evaluation.row.trace_id,
        "name": _RENAMED.get(evaluation.name, evaluation.name),
        "annotator_kind": "HUMAN" if evaluation.is_human else "LLM",
        "result": {"label": evaluation.label, "score": evaluation.score, "explanation": evaluation.explanation},
        "metadata": evaluation.metadata,
        "identifier": _identifier(evaluation.id),
    }
