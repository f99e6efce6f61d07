# Several sidecars behind the Collector's load-balancing exporter, which routes by trace id.
#
#   otelcol-contrib --config collector-config.yaml --config examples/deploy/collector-scale-out.yaml

processors:
  # The exporter's own `routing_key: traceID` hashes a span's id as bytes and a log record's as text (v0.166.0), so a
  # trace's log records would miss the sidecar that has its spans. An attribute is hashed alike for both.
  # Coding agents' events that have no trace id all go to one sidecar.
  transform/route:
    trace_statements: ['set(span.attributes["runtree.route"], span.trace_id.string)']
    log_statements: ['set(log.attributes["runtree.route"], log.trace_id.string)']

exporters:
  load_balancing:
    routing_key: attributes
    routing_attributes: [runtree.route]
    resolver:
      # A fixed list keeps a restarting sidecar's traces waiting for it. With the dns or k8s resolver they would
      # move to another sidecar and be split.
      static:
        hostnames: [runtree-0:4317, runtree-1:4317, runtree-2:4317]
    protocol:
      otlp:
        tls:
          insecure: true
        headers:
          authorization: Bearer ${env:OTEL_RUNTREE_TOKEN:-none}
        timeout: 30s
        # These per-sidecar queues are in memory. Turned off, a failure reaches the queue on disk below.
        sending_queue:
          enabled: false
        retry_on_failure:
          enabled: false
    retry_on_failure:
      enabled: true
      initial_interval: 1s
      max_interval: 15s
      max_elapsed_time: 0
    sending_queue:
      enabled: true
      storage: file_storage
      num_consumers: 10
      queue_size: 10000

service:
  pipelines:
    traces:
      processors: [memory_limiter, transform/route]
      exporters: [load_balancing]
    logs:
      processors: [memory_limiter, transform/route]
      exporters: [load_balancing]
