"""The OTLP messages, declared for reading.

The field numbers are OTLP's, but text, attributes, resources and scopes are declared as bytes. The generated classes
refuse a whole request for one string that is not UTF-8, whereas with these only that field is affected. It also lets
the decoder cache attributes and resources by their bytes.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

# A type is a scalar or another message; `*` marks a repeated field.
_MESSAGES = {
    "TraceRequest": {1: "*ResourceSpans resources"},
    "ResourceSpans": {1: "bytes resource", 2: "*ScopeSpans scopes", 3: "bytes schema_url"},
    "ScopeSpans": {1: "bytes scope", 2: "*Span records", 3: "bytes schema_url"},
    "Span": {
        1: "bytes trace_id",
        2: "bytes span_id",
        3: "bytes trace_state",
        4: "bytes parent_span_id",
        5: "bytes name",
        6: "int32 kind",
        7: "fixed64 start",
        8: "fixed64 end",
        9: "*bytes attributes",
        10: "uint32 dropped_attributes",
        11: "*Event events",
        12: "uint32 dropped_events",
        13: "*Link links",
        14: "uint32 dropped_links",
        15: "Status status",
        16: "fixed32 flags",
    },
    "Event": {1: "fixed64 time", 2: "bytes name", 3: "*bytes attributes"},
    "Link": {
        1: "bytes trace_id",
        2: "bytes span_id",
        3: "bytes trace_state",
        4: "*bytes attributes",
        6: "fixed32 flags",
    },
    "Status": {2: "bytes message", 3: "int32 code"},
    "LogRequest": {1: "*ResourceLogs resources"},
    "ResourceLogs": {1: "bytes resource", 2: "*ScopeLogs scopes", 3: "bytes schema_url"},
    "ScopeLogs": {1: "bytes scope", 2: "*LogRecord records", 3: "bytes schema_url"},
    "LogRecord": {
        1: "fixed64 time",
        5: "bytes body",
        6: "*bytes attributes",
        9: "bytes trace_id",
        10: "bytes span_id",
        11: "fixed64 observed_time",
        12: "bytes event_name",
    },
    # A request of either signal with only its records' times, which is enough to tell spans from logs.
    "AnyRequest": {1: "*AnyResource resources"},
    "AnyResource": {2: "*AnyScope scopes"},
    "AnyScope": {2: "*AnyRecord records"},
    "AnyRecord": {1: "fixed64 log_time", 7: "fixed64 span_start", 11: "fixed64 log_observed"},
    "Resource": {1: "*bytes attributes"},
    "Scope": {1: "bytes name", 2: "bytes version", 3: "*bytes attributes"},
    "KeyValue": {1: "bytes key", 2: "AnyValue value"},
    "AnyValue": {
        1: "bytes text",
        2: "bool flag",
        3: "int64 integer",
        4: "double real",
        5: "Array array",
        6: "Map map",
        7: "bytes blob",
    },
    "Array": {1: "*AnyValue values"},
    "Map": {1: "*KeyValue values"},
}


def _declare() -> descriptor_pool.DescriptorPool:
    file = FileDescriptorProto(name="otlp_wire.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            kind, field_name = declaration.lstrip("*").split()
            label = "LABEL_REPEATED" if declaration.startswith("*") else "LABEL_OPTIONAL"
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = FieldDescriptorProto.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
            if name == "AnyValue":
                field.oneof_index = 0
        if name == "AnyValue":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOL = _declare()


def parser(name: str) -> Any:
    """The function that parses one message of this name, or raises protobuf's DecodeError."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name)).FromString
