"""Sends labels to Phoenix as annotations. Phoenix replaces an annotation with the same span, name and identifier."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from otel_runtree.labels.targets.evaluations import Delivery, Evaluation, NotTaken, Place
from otel_runtree.model.jsontext import loads
from otel_runtree.sinks.base import Refused
from otel_runtree.sinks.http import HttpEndpoint
from otel_runtree.sinks.settings import SinkSettings

# Phoenix keeps this name for its own notes, and refuses an annotation that has it.
_RENAMED = {"note": "note_label"}
# Phoenix lists these projects only on request.
_ALL_PROJECTS = {"include_experiment_projects": "true", "include_dataset_evaluator_projects": "true"}


class Phoenix:
    batch_size = 100
    deletes, queue_seconds = True, 0

    def __init__(self, url: str, settings: SinkSettings) -> None:
        key = os.environ.get("PHOENIX_API_KEY", "").strip()
        self._endpoint = HttpEndpoint(url, settings, {"Authorization": f"Bearer {key}"} if key else {})
        self.name = f"phoenix+{self._endpoint.name}"

    def account(self) -> str:
        return ""

    def place(self, evaluation: Evaluation) -> Place:
        trace_id, span_id = evaluation.own_ids()
        # If a run's root span never arrived, a label on the whole run goes on the trace instead.
        return {"span_id": span_id} if span_id else {"trace_id": trace_id}

    def doubt(self, evaluations: Sequence[Evaluation]) -> str | None:
        return None

    def remote_id(self, evaluation: Evaluation, earlier: str | None, created_at: datetime | None) -> str:
        return evaluation.id

    def can_repeat(self, created_at: datetime) -> bool:
        return True

    def send(self, deliveries: Sequence[Delivery]) -> None:
        for kind in ("span", "trace"):
            of_kind = [delivery for delivery in deliveries if f"{kind}_id" in delivery.place]
            if not of_kind or self._post(kind, list(map(_annotation, of_kind))):
                continue
            # Phoenix's own API takes ids of any form, so it may have the span under the id that reading replaced.
            trace_id, span_id = of_kind[0].evaluation.original_ids()
            original = {f"{kind}_id": span_id if kind == "span" else trace_id}
            can_differ = len(of_kind) == 1 and all(original.values()) and original != of_kind[0].place
            if not (can_differ and self._post(kind, [_annotation(of_kind[0]) | original])):
                raise NotTaken(f"it has no such {kind}")

    def delete(self, remote_id: str) -> None:
        # `delete_all` only waives the need for a time range. The identifier still narrows the deletion to one.
        query = urlencode({"identifier": _identifier(remote_id), "delete_all": "true"})
        for project in self._projects:
            for kind in ("span", "trace"):
                path = f"/v1/projects/{quote(project, safe='')}/{kind}_annotations?{query}"
                reply = self._endpoint.request("DELETE", path)
                if reply.status == 404 and project in reply.text and reply.text.startswith("Project"):
                    break  # The project has been deleted since it was listed, and its annotations with it.
                if reply.status in (404, 405):
                    raise NotTaken(f"it answered {reply.status}, and deleting annotations needs Phoenix 15.4 or later")
                self._endpoint.check(reply)

    def close(self) -> None:
        self._endpoint.close()

    def _post(self, kind: str, annotations: list[dict[str, Any]]) -> bool:
        """False if Phoenix lacks one of their spans or traces, in which case it stores none."""
        # Without `sync`, Phoenix answers 200 and drops an annotation whose span it lacks.
        path, body = f"/v1/{kind}_annotations?sync=true", msgspec.json.encode({"data": annotations})
        reply = self._endpoint.request("POST", path, body, {"Content-Type": "application/json"})
        if reply.status == 404 and b"do not exist" in reply.body:
            return False
        if reply.status in (400, 413, 422):
            raise NotTaken(self._endpoint.safe_for_log(reply.text))
        self._endpoint.check(reply, "set PHOENIX_API_KEY" if reply.status == 401 else None)
        self._parse_reply(reply.body)
        return True

    @cached_property
    def _projects(self) -> list[str]:
        projects: list[str] = []
        query: dict[str, str] | None = {}
        while query is not None:
            reply = self._endpoint.request("GET", f"/v1/projects?{urlencode(_ALL_PROJECTS | query)}")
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


def _annotation(delivery: Delivery) -> dict[str, Any]:
    evaluation = delivery.evaluation
    return {
        **delivery.place,
        "name": _RENAMED.get(evaluation.name, evaluation.name),
        "annotator_kind": "HUMAN" if evaluation.is_human else "LLM",
        "result": {"label": evaluation.label, "score": evaluation.score, "explanation": evaluation.explanation},
        "metadata": evaluation.metadata,
        "identifier": _identifier(delivery.remote_id),
    }
