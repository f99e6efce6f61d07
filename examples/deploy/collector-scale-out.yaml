# Several sidecars behind the Collector's load-balancing exporter, which routes by trace id.
# Untested: the project's Collector build lacks this exporter. collector-two-shards.yaml is the tested form.
#
#   otelcol-contrib --config collector-config.yaml --config examples/deploy/collector-scale-out.yaml

exporters:
  load_balancing:
    # Without this, log records are routed by service and miss the sidecar that has their spans.
    routing_key: traceID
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
      exporters: [load_balancing]
    logs:
      exporters: [load_balancing]
