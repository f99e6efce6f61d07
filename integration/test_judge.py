"""`judge` against a real model in llama.cpp's server. The model is tiny, so no test expects a right answer.

On one CPU thread it takes about 9 seconds to answer on a run of the demo.
"""

import json
import os
import re
import subprocess
import sys

import pytest
import urllib3

from integration.local_model import MODEL, running_llama_cpp
from tests.analysis.made_items import answer, call, item_of, user, write

# A short run takes about 300 tokens. A model that never ends its reply is soon stopped by the end of this context.
CONTEXT_TOKENS = 512
QUESTIONS = """
[[question]]
name = "found"
type = "choice"
prompt = "Was the order found?"
options = ["yes", "no"]

[[question]]
name = "politeness"
type = "scale"
"""
FITTING = {"found": {"yes", "no"}, "politeness": {1, 2, 3, 4, 5}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_llama_cpp(tmp_path_factory.mktemp("llama.cpp"), CONTEXT_TOKENS) as url:
        yield url


def order(item_id, result):
    return item_of(user("Where is order 7?"), call("find", result, order=7), answer(f"I see: {result}"), id=item_id)


def runs_in(folder, *items):
    write(folder, *items)
    (folder / "questions.toml").write_text(QUESTIONS, "utf-8")
    return folder


def runtree(*arguments):
    variables = {name: value for name, value in os.environ.items() if not re.search("(?i)^OPENAI_|_PROXY$", name)}
    command = [sys.executable, "-m", "otel_runtree", *arguments]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def judge(runs, url, question, *flags):
    """How many runs were answered, unanswered and asked before, and all that the command said."""
    names = ["--question", question, "--model", MODEL, "--name", "small"]
    said = runtree("judge", runs, *names, "--base-url", url, "--parallel", "2", "--timeout", "600", *flags).stderr
    return *map(int, re.search(r"answered (\d+), unanswered (\d+), asked before (\d+)", said).groups()), said


def labels(runs):
    return [json.loads(line) for line in runtree("labels", runs).stdout.splitlines()]


def last_task(url):
    """The server's own number for the last request that it worked on."""
    [slot] = urllib3.request("GET", url.removesuffix("v1") + "slots", timeout=60).json()
    return slot["id_task"]


@pytest.mark.parametrize("question", FITTING)
def test_every_run_gets_an_answer_that_fits_or_none_and_is_asked_once(server, tmp_path, question):
    runs = runs_in(tmp_path, order("sent", "It was sent today."), order("lost", "There is no such order."))
    answered, unanswered, known, said = judge(runs, server, question)
    stored, task = labels(runs), last_task(server)

    assert (answered + unanswered, known) == (2, 0)
    # The server holds the model to our schema, so a reply can only go wrong by not ending.
    assert not unanswered or f"{unanswered} unanswered, since the reply ran out of tokens" in said
    assert {row["value"] for row in stored} <= FITTING[question]
    assert len(stored) == answered

    assert judge(runs, server, question)[:3] == (0, 0, 2)
    assert (last_task(server), labels(runs)) == (task, stored)


def test_runs_that_are_longer_than_the_context_cost_only_themselves(server, tmp_path):
    # These come first, and are more than the failures after which a server is taken to be down. The word is one
    # token, so the least `--max-chars` makes them fit.
    long_runs = [order(f"long{number}", "transportation " * CONTEXT_TOKENS) for number in range(4)]
    runs = runs_in(tmp_path, *long_runs, order("short", "It was sent today."))
    answered, unanswered, _, said = judge(runs, server, "found")

    assert answered + unanswered == 5
    assert "4 unanswered, since the run did not fit in the model's context" in said
    assert [row["item_id"] for row in labels(runs)] == ["short"] * answered
    assert judge(runs, server, "found")[:3] == (0, 0, 5)

    *_, said = judge(runs, server, "found", "--where", "id = 'long0'", "--max-chars", "2000")
    assert ("1 were cut to --max-chars" in said, "did not fit" in said) == (True, False)
