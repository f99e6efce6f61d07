# Untested: this file has not been run. Agents on the host send to 127.0.0.1:4317 or :4318.
#
#   export OTEL_RUNTREE_TOKEN=$(openssl rand -hex 16)
#   docker compose -f examples/deploy/compose.yaml up --build
#   docker compose -f examples/deploy/compose.yaml cp runtree:/data/runs .

services:
  runtree:
    build:
      context: ../..
      dockerfile: examples/deploy/Dockerfile
    environment:
      OTEL_RUNTREE_TOKEN: ${OTEL_RUNTREE_TOKEN:?set it to a secret of your choice}
    volumes:
      - runtree:/data
    stop_grace_period: 30s
    restart: unless-stopped

  # A new volume belongs to root, and the Collector's image has no shell to change that.
  queue-owner:
    image: busybox
    command: [chown, "10001:10001", /queue]
    volumes:
      - queue:/queue

  collector:
    image: otel/opentelemetry-collector-contrib:0.166.0
    command: [--config, /etc/collector-config.yaml]
    environment:
      COLLECTOR_GRPC: 0.0.0.0:4317
      COLLECTOR_HTTP: 0.0.0.0:4318
      COLLECTOR_QUEUE: /queue
      RUNTREE_ENDPOINT: runtree:4317
      OTEL_RUNTREE_TOKEN: ${OTEL_RUNTREE_TOKEN}
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    volumes:
      - ../../collector-config.yaml:/etc/collector-config.yaml:ro
      - queue:/queue
    depends_on:
      queue-owner:
        condition: service_completed_successfully
      runtree:
        condition: service_started
    restart: unless-stopped

volumes:
  runtree:
  queue:
