"""The OTLP codecs, for protobuf and JSON, which the file readers, the sidecar and the OTLP sink share."""
