# An OpenTelemetry Collector in front of `otel-runtree serve`. See docs/sidecar.md#behind-a-collector.
#
#   otel-runtree serve --to runs/ --grpc 127.0.0.1:14317 --http 127.0.0.1:14318
#   otelcol-contrib --config collector-config.yaml
#
# Agents keep sending to OTLP's usual ports, which the Collector now holds.

receivers:
  otlp:
    protocols:
      # Agent spans replay whole conversations, so an SDK's batch often passes the default caps (4 and 20 MiB).
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-127.0.0.1:4317}
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:COLLECTOR_HTTP:-127.0.0.1:4318}
        max_request_body_size: 67108864

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
    spike_limit_mib: 128

exporters:
  otlp_grpc/runtree:
    endpoint: ${env:RUNTREE_ENDPOINT:-127.0.0.1:14317}
    tls:
      insecure: true
    headers:
      authorization: Bearer ${env:OTEL_RUNTREE_TOKEN:-none}
    timeout: 30s
    retry_on_failure:
      initial_interval: 1s
      max_interval: 15s
      max_elapsed_time: 0 # Never give up.
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 1073741824
      # Batching happens here, behind the queue on disk. The batch processor would acknowledge spans while they
      # are only in memory, and it counts spans, so its batches can pass the sidecar's limit in bytes.
      batch:
        flush_timeout: 200ms
        min_size: 1048576
        max_size: 67108864

extensions:
  file_storage:
    directory: ${env:COLLECTOR_QUEUE:-./collector-queue}
    create_directory: true
    directory_permissions: "0700"
    fsync: true

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/runtree]
    # Some instrumentations put message content only in log records.
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/runtree]
