#!/usr/bin/env python3
"""Score a converter on the catalogue: score.py [-v] [--captures DIR] 'COMMAND {files}'

COMMAND prints items as JSON Lines. Each recording's about.json has its right answer, under `right`.
"""

import re
import sys
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent
# A turn that starts like this is a message or a call in a framework's own form, and not what was said.
ENVELOPE = re.compile(r"""\[?\{.{0,80}["'](role|parts|part_kind|tool_calls|choices)["']:""", re.DOTALL)


class Result:
    def __init__(self, items, about):
        self.items, self.right = sorted(items, key=lambda item: item.get("started_at", "")), about["right"]
        self.runs = [run for item in self.items for run in item["run_tree"]]
        self.turns = [turn for item in self.items for turn in item["conversation"] if not turn.get("context")]
        self.dialogue = [turn for turn in self.turns if not turn.get("aside")]

    def texts(self, step_type):
        return [turn["text"] for turn in self.dialogue if turn["step_type"] == step_type]

    def differs(self, key, found):
        if key in self.right and found != self.right[key]:
            yield f"{key} is {found}, not {self.right[key]}"


def items(r):
    yield from r.differs("items", len(r.items))


def user_turns(r):
    said, wanted = r.texts("user"), r.right.get("user_turns")
    if wanted is not None and (len(said) != len(wanted) or not all(map(str.__contains__, said, wanted))):
        yield f"the user says {[text[:60] for text in said]}"


def answer(r):
    last = next(reversed(r.texts("answer")), None)
    if r.right.get("answer") and r.right["answer"] not in (last or ""):
        yield f"the last answer is {last and last[:80]!r}"


def asides(r):
    for part in r.right.get("asides", ()):
        if any(part in text and is_near(part, text) for text in (*r.texts("answer"), *r.texts("thought"))):
            yield f"{part!r} is in the dialogue"
        elif not any(part in turn["text"] for turn in r.turns if turn.get("aside")):
            yield f"{part!r} is in no aside"


def is_near(part, text):
    """A router's one word may also be in a real answer."""
    return " " in part or len(text) < 100


def model_calls(r):
    calls = [run for run in r.runs if run["run_type"] == "llm" and not run["id"].startswith("run-embedding")]
    yield from r.differs("model_calls", len(calls))


def tokens(r):
    """Embeddings are counted by the product, and left out of the right answers."""
    embeddings = [run.get("usage", {}) for run in r.runs if run["id"].startswith("run-embedding")]
    for key in ("input_tokens", "output_tokens"):
        total = sum(item.get("usage", {}).get(key, 0) for item in r.items)
        if total != r.right.get(key):
            yield from r.differs(key, total - sum(usage.get(key, 0) for usage in embeddings))


def tools(r):
    if "tools" not in r.right:
        return
    wanted, found = Counter(map(tuple, r.right["tools"])), Counter()
    for item in r.items:
        runs = {run["id"]: run for run in item["run_tree"]}
        for turn in item["conversation"]:
            if turn["step_type"] == "action" and not turn.get("context"):
                run = runs[turn["run_id"]]
                name = "(retriever)" if run["run_type"] == "retriever" else turn.get("tool")
                is_unchecked = turn.get("addressee") or name in r.right.get("delegations", ())
                found[name, run["status"]] += not is_unchecked or any(name == tool for tool, _ in wanted)
    if +found != wanted:
        yield f"missing {list((wanted - found).elements())}, extra {list((found - wanted).elements())}"


def order(r):
    turns = iter(r.turns)
    for step_types, part in r.right.get("in_order", ()):
        if not any(turn["step_type"] in step_types.split("|") and part in turn["text"] for turn in turns):
            yield f"no {step_types} with {part!r} in its place"
            return


def once(r):
    for part in r.right.get("once", ()):
        if (count := sum(part in turn["text"] for turn in r.turns)) != 1:
            yield f"{count} turns hold {part!r}"


def clean(r):
    for turn in r.turns:
        if turn["step_type"] in ("user", "thought", "answer") and ENVELOPE.match(turn["text"]):
            yield f"raw {turn['step_type']}: {turn['text'][:80]!r}"


def warnings(r):
    codes = {warning["code"] for item in r.items for warning in item.get("warnings", ())}
    if untrue := codes - {*r.right.get("true_warnings", ())}:
        yield f"warns of {sorted(untrue)}"


CHECKS = [items, user_turns, answer, asides, model_calls, tokens, tools, order, once, clean, warnings]

if __name__ == "__main__":
    sys.path.append(str(HERE.parent))
    from scoring import main

    sys.exit(main(__doc__, HERE, CHECKS, lambda found, about, _: Result(found, about)))
