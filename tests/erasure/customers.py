"""Runs of a few customers, each of whom says a word that nobody else does."""

import json
from pathlib import Path

from click.testing import CliRunner

import otel_runtree
from otel_runtree.cli import main
from otel_runtree.model.span import Link
from tests.builders import agent, assistant, llm, span, user
from tests.drivers.live.state_bytes import state_bytes
from tests.labels.chats import trace_id, write_spans
from tests.labels.stores import command


def run(number, word, user_id=None, session=None, links=()):
    about = {key: value for key, value in {"user.id": user_id, "session.id": session}.items() if value}
    fields, at = {"trace_id": trace_id(number)}, 1000 * number
    root = agent(
        "desk", None, at, at + 900, about, links=[Link(trace_id(to), "0" * 15 + "1") for to in links], **fields
    )
    return [root, llm(root, at + 10, at + 800, [user(f"I am {word} today")], assistant(f"Noted, {word}."), **fields)]


def rating(number, comment):
    """A thumbs-down on that run, in a trace of its own."""
    score = {"gen_ai.evaluation.name": "thumbs", "gen_ai.evaluation.score.value": 0}
    score["gen_ai.evaluation.explanation"] = comment
    links = [Link(trace_id(number), "0" * 15 + "1")]
    return [span("feedback", None, 90_000, 90_001, score, trace_id=trace_id(1000 + number), links=links)]


def customers():
    """Ana has two runs in one session, and Bo has one."""
    return run(1, "anaword", "ana", "s1"), run(2, "anaword", "ana", "s1"), run(3, "boword", "bo", "s2")


def deliver(target, *traces, flags=()):
    spans = write_spans(target.parent / "spans.jsonl", *traces)
    try:
        return command("convert", spans, "--to", target, *flags)
    finally:
        spans.unlink()


def forget(*arguments, **options):
    return CliRunner().invoke(main, ["forget", *map(str, arguments)], catch_exceptions=False, **options)


def numbers(*paths):
    return sorted(int(item.id, 16) for item in otel_runtree.load(*paths))


def item(path, number):
    return next(found for found in otel_runtree.load(path) if found.id == trace_id(number))


def holds(word, *folders):
    """Whether any byte under the folders or the home folder has the word, also in a compressed form."""
    return any(word.encode() in state_bytes(folder).lower() for folder in (*folders, Path.home()))


def label_rows(folder):
    return [json.loads(line) for line in command("labels", folder).stdout.splitlines()]
