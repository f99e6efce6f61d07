"""The driver that runs as a process of its own, and receives spans as OTLP over gRPC and HTTP."""
