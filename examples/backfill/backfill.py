"""Converts stored OTLP on Ray. Usage: backfill.py SOURCE TARGET, where each is a folder or an s3:// prefix."""

import pickle
import sys

import ray.data
from ray.data.datasource import BlockBasedFileDatasink

import otel_runtree


def split(file):
    """Yield a row for each trace that has spans or log records in this file."""

    def report(problem):
        print(f"{file['path']}: {problem}", file=sys.stderr)

    for part in otel_runtree.split_by_trace(file["bytes"], on_error=report):
        yield {"trace_id": part.trace_id, "part": pickle.dumps(part)}


def convert(trace):
    """Make the item of one trace from all of its rows. A trace with no agent, model or tool span gives none."""
    parts = map(pickle.loads, trace["part"])
    # Settings go here, such as redact_emails=True.
    for item in otel_runtree.convert(*parts, on_error=lambda problem: print(problem, file=sys.stderr)):
        yield {"line": [item.to_json() + b"\n"]}


class JsonLines(BlockBasedFileDatasink):
    """Writes the lines as they are. Ray's own `write_json` would encode each item again."""

    def write_block_to_file(self, block, file):
        file.write(b"".join(block.to_arrow()["line"].to_pylist()))


if __name__ == "__main__":
    source, target = sys.argv[1:]
    files = ray.data.read_binary_files(source, include_paths=True)
    items = files.flat_map(split).groupby("trace_id").map_groups(convert, batch_format="numpy")
    items.write_datasink(JsonLines(target, file_format="jsonl"))
