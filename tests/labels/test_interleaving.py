"""Spans, revisions, growing sessions and labels in any order: no export approves a turn that nobody saw."""

import json
import random
from collections import Counter

import pytest

import otel_runtree
from otel_runtree.labels.store import Answer
from otel_runtree.model.seen import seen_in
from tests.builders import assistant, user
from tests.labels.chats import judge, message, store, write_spans
from tests.labels.stores import command, save_answers
from tests.slow import mostly_slow

STEPS = 14
APPROVED = "label('verdict') = 'success' OR judge('verdict') = 'success'"


class Team:
    """A folder that spans keep arriving in, and a record of what its approvers have really read."""

    def __init__(self, seed, tmp_path):
        self.random, self.runs = random.Random(seed), tmp_path / "runs"
        self.stored_as = ("trace", "session", "spans")[seed % 3]
        self.waiting, self.arrived, self.loaded, self.read = [], [], [], {}
        for number, session in enumerate(("a", "b", "a", "a"), 1):
            history = [user("Go on."), assistant(f"Done {number - 2}.")] if number == 3 and seed % 2 else []
            orders = self.random.choices("XY", k=self.random.randrange(3))
            spans = message(number, "Go on.", f"Done {number}.", session=session, history=history, orders=orders)
            self.waiting += spans
        # Most spans come in order, and some are retried much later.
        for _ in range(4):
            self.waiting.append(self.waiting.pop(self.random.randrange(len(self.waiting))))
        self.deliver()

    def deliver(self):
        count = self.random.randint(2, 4) if self.arrived else 5
        self.arrived += self.waiting[:count]
        del self.waiting[:count]
        if self.stored_as == "spans":
            write_spans(self.runs / "spans.jsonl", self.arrived)
        else:
            store(self.runs, self.arrived, by=self.stored_as)

    def items(self, by):
        return {item.id: item for item in otel_runtree.load(self.runs, by=by)}

    def load(self):
        by = self.random.choice(["trace", "session"])
        self.loaded.append((by, self.random.choice(list(self.items(by).values()))))

    def save(self):
        """Approve a run that was loaded some time ago."""
        by, shown = self.loaded.pop(0) if self.loaded else (None, None)
        if shown and (item := self.items(by).get(shown.id)):
            save_answers(self.runs, "ann", item, [Answer("verdict", "success")], finish=True, seen=seen_in(shown))
            self.read["ann", shown.id] = shown
            if seen_in(item) == seen_in(shown):
                assert item.id in self.exported(by)

    def judge(self):
        item = self.random.choice(list(self.items("trace").values()))
        judge(self.runs, "gpt", {"item_id": item.id, "verdict": "success", "revision": item.revision})
        self.read["gpt", item.id] = item

    def exported(self, by):
        lines = command("export", self.runs, "--format", "atif", "--by", by, "--where", APPROVED).stdout.splitlines()
        return [json.loads(line)["trajectory_id"] for line in lines]

    def check(self):
        for by in "trace", "session":
            items = self.items(by)
            for item in map(items.get, self.exported(by)):
                assert not said(item) - self.read_of(item), (by, item.id)

    def read_of(self, item):
        """What was read of the item: in itself, in its session, or in its traces together."""
        traces = {run.trace_id for run in item.run_tree}
        in_traces = {trace_id: Counter() for trace_id in traces}
        whole = Counter()
        for (_, item_id), shown in self.read.items():
            if item_id in (item.id, item.session_id):
                whole |= said(shown, replayed=True)
            elif item_id in traces:
                in_traces[item_id] |= said(shown, replayed=True)
        return whole | sum(in_traces.values(), Counter())


def said(item, replayed=False):
    return Counter(turn.text for turn in item.conversation if replayed or not turn.context)


@pytest.mark.parametrize("seed", mostly_slow(range(18)))
def test_no_export_holds_as_approved_a_turn_that_its_approver_did_not_see(seed, tmp_path):
    team = Team(seed, tmp_path)
    for _ in range(STEPS):
        team.random.choice([team.deliver, team.deliver, team.load, team.save, team.save, team.judge])()
        team.check()
