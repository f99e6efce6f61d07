# Two sidecars, chosen by the last hex digit of the trace id. Each has its own queue, so one that is down does not
# hold up the other.
#
#   otel-runtree serve --to runs/ --state low/  --grpc 127.0.0.1:14317 --http 127.0.0.1:14318
#   otel-runtree serve --to runs/ --state high/ --grpc 127.0.0.1:24317 --http 127.0.0.1:24318
#   otelcol-contrib --config collector-config.yaml --config examples/deploy/collector-two-shards.yaml

processors:
  # A filter drops what matches.
  filter/keep_low:
    trace_conditions: ['IsMatch(span.trace_id.string, "[89a-f]$")']
    log_conditions: ['IsMatch(log.trace_id.string, "[89a-f]$")']
  filter/keep_high:
    trace_conditions: ['IsMatch(span.trace_id.string, "[0-7]$")']
    log_conditions: ['IsMatch(log.trace_id.string, "[0-7]$")']

exporters:
  otlp_grpc/runtree_high:
    endpoint: ${env:RUNTREE_HIGH_ENDPOINT:-127.0.0.1:24317}
    tls: {insecure: true}
    headers: {authorization: "Bearer ${env:OTEL_RUNTREE_TOKEN:-none}"}
    timeout: 30s
    retry_on_failure: {initial_interval: 1s, max_interval: 15s, max_elapsed_time: 0}
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 1073741824
      batch: {flush_timeout: 200ms, min_size: 1048576, max_size: 67108864}

service:
  pipelines:
    traces:
      processors: [memory_limiter, filter/keep_low]
    logs:
      processors: [memory_limiter, filter/keep_low]
    traces/high: &high
      receivers: [otlp]
      processors: [memory_limiter, filter/keep_high]
      exporters: [otlp_grpc/runtree_high]
    logs/high: *high
