# Untested: this file has not been applied to a cluster. Put in your own two images first.
#
#   kubectl create configmap collector-config --from-file collector-config.yaml
#   kubectl apply -f examples/deploy/pod.yaml
#
# All three containers talk over the pod's loopback, so nothing needs a token.

apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: agent-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  terminationGracePeriodSeconds: 60
  securityContext:
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
  # Init containers that always restart (Kubernetes 1.29 and later) start before the agent and stop after it, in
  # reverse order, so the agent's last spans still get through.
  initContainers:
    - name: runtree
      image: otel-runtree # built from the Dockerfile in this folder
      restartPolicy: Always
      args: [serve, --to, /data/runs, --state, /data/state, --grpc, "127.0.0.1:14317", --http, "127.0.0.1:14318"]
      startupProbe:
        # The kubelet's own HTTP probe cannot reach the pod's loopback.
        exec:
          command: [python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:14318/healthz')"]
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 30
      resources:
        requests: {cpu: 100m, memory: 256Mi}
      volumeMounts:
        - {name: data, mountPath: /data}
    - name: collector
      image: otel/opentelemetry-collector-contrib:0.166.0
      restartPolicy: Always
      args: [--config, /config/collector-config.yaml]
      env:
        - {name: COLLECTOR_QUEUE, value: /data/collector-queue}
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {memory: 768Mi}
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: config, mountPath: /config}
  containers:
    - name: agent
      image: your-agent
      env:
        - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://127.0.0.1:4318"}
        - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: http/protobuf}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: agent-runs}
    - name: config
      configMap: {name: collector-config}
