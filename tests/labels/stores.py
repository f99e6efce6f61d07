"""Labels as each store holds them, and a server that records what it is sent."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

from click.testing import CliRunner

from otel_runtree.cli import main
from otel_runtree.labels.annotator import Annotator
from otel_runtree.labels.current import current_label_sets
from otel_runtree.labels.store import LabelStore
from otel_runtree.model.questions import DEFAULT_QUESTIONS


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def save_answers(folder, name, item, answers, questions=DEFAULT_QUESTIONS, finish=False, seen=None):
    Annotator(LabelStore(folder), name, questions).save(item, answers, seen, finish=finish)


def current_labels(folder, on_error=print):
    return [label for label_set in current_label_sets(folder, on_error) for label in label_set.labels]


def labels(folder, *flags):
    return CliRunner().invoke(main, ["labels", str(folder), *map(str, flags)])


def rows(result, *columns):
    return [tuple(json.loads(line)[column] for column in columns) for line in result.stdout.splitlines()]


def judge_file(folder, *records):
    path = folder / "judge.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def potato_state(folder, user, item_id, verdict=None, on_turns=None):
    turns = {turn_id: {"values": values} for turn_id, values in (on_turns or {}).items()}
    answers = [[{"schema": "step_errors", "name": "_data"}, json.dumps({"v": 1, "turns": turns})]]
    answers += [[{"schema": "verdict", "name": verdict}, verdict]] if verdict else []
    path = folder / ".potato/labels" / user / "user_state.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"user_id": user, "instance_id_to_label_to_value": {item_id: answers}}))


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


@contextmanager
def backend(status=lambda request: 200):
    """`status` gives a request's status, or its status, headers and body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(Request(self.command, self.path, dict(self.headers), body))
            code, headers, reply = given if isinstance(given := status(requests[-1]), tuple) else (given, {}, b"")
            self.send_response(code)
            for name, value in (headers | {"Content-Length": str(len(reply))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_DELETE = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
