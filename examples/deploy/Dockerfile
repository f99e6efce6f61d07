# Untested: this image has not been built. From the top of the repository:
#
#   docker build -f examples/deploy/Dockerfile -t otel-runtree .

FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY otel_runtree otel_runtree
RUN python -m venv /app && /app/bin/pip install --no-cache-dir '.[s3]'

FROM python:3.12-slim
COPY --from=build /app /app
RUN useradd --uid 10001 --create-home runtree && install -d -o runtree /data /data/runs
USER 10001
ENV PATH=/app/bin:$PATH
VOLUME /data
EXPOSE 4317 4318
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz', timeout=5)"]
ENTRYPOINT ["otel-runtree"]
# Listening beyond loopback takes a token: set OTEL_RUNTREE_TOKEN.
CMD ["serve", "--to", "/data/runs", "--state", "/data/state", "--grpc", "0.0.0.0:4317", "--http", "0.0.0.0:4318"]
