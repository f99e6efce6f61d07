"""Labels as OTLP log records with the event name `gen_ai.evaluation.result`.

OTLP has no way to update or delete a record. Each carries `log.record.uid`, by which a backend can drop a repeat.
The uid of a changed label follows from the one before, so an answer that comes back is no repeat.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from datetime import datetime

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from otel_runtree.labels.targets.evaluations import Delivery, Evaluation, NotTaken, Place, digest
from otel_runtree.model.span import EVALUATION, EVALUATION_NAME
from otel_runtree.sinks.base import Refused
from otel_runtree.sinks.http import TooLarge, parse_address
from otel_runtree.sinks.otlp.over_grpc import GrpcTransport
from otel_runtree.sinks.otlp.over_http import HttpTransport
from otel_runtree.sinks.settings import SinkSettings

_EXPORT_LOGS = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"


class OtlpLogs:
    # At a few hundred bytes for each record, a request stays far below any receiver's limit.
    batch_size = 500
    deletes, queue_seconds = False, 0

    def __init__(self, url: str, settings: SinkSettings) -> None:
        self._transport: GrpcTransport | HttpTransport
        if url.startswith("grpc"):
            self._transport = GrpcTransport(url, settings, _EXPORT_LOGS)
        else:
            address = parse_address(url)
            base = (address.path or "").rstrip("/").removesuffix("/v1/traces").removesuffix("/v1/logs")
            protobuf = dataclasses.replace(settings, otlp_protocol="protobuf")
            self._transport = HttpTransport(address._replace(path=f"{base}/v1/logs").url, protobuf)
        self.name = f"otlp+{self._transport.name}"

    def account(self) -> str:
        return ""

    def place(self, evaluation: Evaluation) -> Place:
        names = ("trace_id", "span_id", "source_trace_id", "source_span_id")
        ids = (*evaluation.own_ids(), *evaluation.original_ids())
        return {name: given for name, given in zip(names, ids, strict=True) if given}

    def doubt(self, evaluations: Sequence[Evaluation]) -> str | None:
        return None

    def remote_id(self, evaluation: Evaluation, earlier: str | None, created_at: datetime | None) -> str:
        return digest(earlier or evaluation.id, evaluation.content)

    def can_repeat(self, created_at: datetime) -> bool:
        return True

    def send(self, deliveries: Sequence[Delivery]) -> None:
        request = ExportLogsServiceRequest()
        resource_logs = request.resource_logs.add()
        resource_logs.resource.attributes.append(_attribute("service.name", "otel-runtree"))
        scope_logs = resource_logs.scope_logs.add()
        scope_logs.scope.name = "otel_runtree.labels"
        scope_logs.log_records.extend(map(_record, deliveries))
        try:
            # The reply to an export of logs has the same protobuf fields as that for spans, so one decoder serves both.
            partial = self._transport.send(request.SerializeToString())
        except TooLarge as error:
            raise NotTaken(str(error)) from None
        if partial.rejected_spans:
            raise Refused(f"{self.name} rejected {partial.rejected_spans} record(s): {partial.error_message}")

    def delete(self, remote_id: str) -> None:
        raise NotTaken("OTLP has no way to delete a record")

    def close(self) -> None:
        self._transport.close()


def _record(delivery: Delivery) -> LogRecord:
    evaluation, place = delivery.evaluation, delivery.place
    attributes = {
        # Receivers from before the record had a field for its event name read this attribute.
        "event.name": EVALUATION,
        "log.record.uid": delivery.remote_id,
        EVALUATION_NAME: evaluation.name,
        "gen_ai.evaluation.score.label": evaluation.label,
        "gen_ai.evaluation.score.value": evaluation.score,
        "gen_ai.evaluation.explanation": evaluation.explanation,
        "runtree.label.id": evaluation.id,
        **{f"runtree.label.{key}": place.get(key) for key in ("source_trace_id", "source_span_id")},
        **{f"runtree.label.{key}": value for key, value in evaluation.metadata.items()},
    }
    now = time.time_ns()
    record = LogRecord(
        time_unix_nano=now,
        observed_time_unix_nano=now,
        trace_id=bytes.fromhex(place["trace_id"]),
        span_id=bytes.fromhex(place.get("span_id", "")),
        attributes=[_attribute(key, value) for key, value in attributes.items() if value is not None],
    )
    # opentelemetry-proto 1.30 lacks the field `event_name`, so it is written by its number, 12, and its length.
    record.MergeFromString(bytes([12 << 3 | 2, len(EVALUATION)]) + EVALUATION.encode())
    return record


def _attribute(key: str, value: str | int | float) -> KeyValue:
    if isinstance(value, str):
        return KeyValue(key=key, value=AnyValue(string_value=value))
    return KeyValue(
        key=key, value=AnyValue(int_value=value) if isinstance(value, int) else AnyValue(double_value=value)
    )
