"""Forward each finished trace as OTLP, with the attributes by which backends show it rightly."""

from otel_runtree.sinks.otlp.sink import OtlpSink

__all__ = ["OtlpSink"]
