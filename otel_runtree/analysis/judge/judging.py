"""Asks a judge about many runs at once, and stores each reply as it comes.

A stored reply has a digest of its request. A request whose digest is in the store is not sent again, so a command that
was stopped, or is repeated, pays only for what is new.
"""

from __future__ import annotations

import hashlib
import json
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from otel_runtree.analysis.judge.client import MAX_REPLY_TOKENS, TOO_LONG, ModelClient, Reply, RequestFailed
from otel_runtree.analysis.judge.prompt import Prompt, Request
from otel_runtree.labels.store import Answer, Finished, Judged, LabelStore, is_blank, new_save
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.questions import turn_ids, turn_questions
from otel_runtree.prices import Prices

# Before a request is sent, its tokens are estimated from these, which suit English and JSON.
_CHARS_PER_TOKEN, _REPLY_TOKENS = 3.5, 150
# Some servers cut a prompt to their context without saying so. No context is smaller than this many tokens, and no
# whole prompt has more than this many characters in a token.
_SMALLEST_CONTEXT, _MOST_CHARS_PER_TOKEN = 2000, 7
# After this many failures in a row, the server is taken to be down. One that has never replied gets fewer.
_MOST_FAILURES, _MOST_AT_FIRST = 12, 3
# After Ctrl-C, the replies that are being paid for are waited for this long. Most take a few seconds.
_SECONDS_AFTER_INTERRUPT = 15


class Ask(NamedTuple):
    """One request: about a run, or about one of its turns."""

    subjects: Subjects
    turn_id: str | None
    request: Request
    digest: str
    siblings: list[str]
    """The digests of all the requests about the run."""


@dataclass
class Tally:
    answered: int = 0
    known: int = 0
    """How many requests were not sent, because their replies were stored."""
    cut: int = 0
    cut_by_server: int = 0
    too_long: int = 0
    """How many of the unanswered did not fit in the model's context."""
    cost: float = 0
    unanswered: Counter[str] = field(default_factory=Counter)
    """The replies that were no answer, by their kind."""
    failed: Counter[str] = field(default_factory=Counter)
    """The requests that got no reply, by the error."""
    stopped: str | None = None


class Judging:
    def __init__(self, stores: Sequence[LabelStore], name: str, model: str, prompt: Prompt, prices: Prices) -> None:
        """New answers go into the first of the stores."""
        self._store, self._name, self._model, self._prompt, self._prices = stores[0], name, model, prompt, prices
        self._prompt_digest = _digest(model, prompt.shared_parts)
        self._replies = {
            answer.judged.request: replace(answer, subject=None)
            for store in stores
            for save in store.saves()
            for answer in save.answers
            if answer.judged and answer.question == prompt.question.name
        }
        self._has_stored_replies = any(
            answer.judged and answer.judged.model == model for answer in self._replies.values()
        )
        self.tally = Tally()
        self._under_way: dict[Future[Reply], Ask] = {}
        self._has_replied, self._failures_in_a_row = False, 0
        self._worst_cost_ratio = 1.0
        """The most that a reply has cost, as a multiple of its estimate. A model that reasons costs far more."""

    def forget_unanswered(self) -> None:
        """Let the requests whose replies were no answer be sent again."""
        self._replies = {digest: answer for digest, answer in self._replies.items() if answer.value is not None}

    def asks(self, items: Iterable[Item]) -> Iterator[Ask]:
        question = self._prompt.question
        for item in (item for item in items if item.conversation and item.id not in self._prompt.example_ids):
            asked, subjects = turn_questions([question], item), Subjects(item)
            positions: dict[str | None, int | None] = {key: at for at, key in enumerate(turn_ids(item)) if key in asked}
            positions = positions if question.turns else {None: None}
            units = {turn_id: self._prompt.request(item, at) for turn_id, at in positions.items()}
            digests = [_digest(item.id, self._model, self._prompt.schema, sent.messages) for sent in units.values()]
            for (turn_id, request), digest in zip(units.items(), digests, strict=True):
                yield Ask(subjects, turn_id, request, digest, digests)

    def is_known(self, ask: Ask) -> bool:
        return ask.digest in self._replies

    def cost_of(self, usage: Usage) -> float | None:
        return self._prices.cost(self._model, usage)

    def likely_usage(self, ask: Ask) -> Usage:
        return Usage(round(ask.request.characters / _CHARS_PER_TOKEN), _REPLY_TOKENS)

    def run(self, asks: Iterable[Ask], client: ModelClient, parallel: int, max_cost: float) -> None:
        for ask in asks:
            self._take_replies(timeout=0)
            if self.is_known(ask):
                self.tally.known += 1
                self._save(ask, is_new=False)
                continue
            # Requests go one at a time until one has a reply, so that a wrong key or model costs only one.
            while self._under_way and not (
                self._has_replied and len(self._under_way) < parallel and self._most_spent(ask) <= max_cost
            ):
                self._take_replies()
            if not self._under_way and self.tally.cost + self._worst_cost_ratio * self._likely_cost(ask) > max_cost:
                self.tally.stopped = f"the next request would pass the cap of ${max_cost:g}"
            if self.tally.stopped:
                break
            self._under_way[_started(client, ask)] = ask
        while self._under_way:
            self._take_replies()

    def store_last_replies(self) -> None:
        """Call this after an interrupt, to keep the replies that come soon."""
        deadline = time.monotonic() + _SECONDS_AFTER_INTERRUPT
        while self._under_way and (left := deadline - time.monotonic()) > 0:
            self._take_replies(left)

    def _most_spent(self, ask: Ask) -> float:
        """What will have been spent if this request and those under way all get the longest reply."""
        usages = (self.likely_usage(other) for other in (ask, *self._under_way.values()))
        longest = (self.cost_of(replace(usage, output_tokens=MAX_REPLY_TOKENS)) for usage in usages)
        return self.tally.cost + sum(filter(None, longest))

    def _take_replies(self, timeout: float | None = None) -> None:
        for future in wait(self._under_way, timeout, return_when=FIRST_COMPLETED).done:
            ask = self._under_way.pop(future)
            try:
                reply = future.result()
            except RequestFailed as error:
                self._count_failure(error)
                continue
            likely = self._likely_cost(ask)
            cost = 0 if reply is TOO_LONG else (reply.usage and self.cost_of(reply.usage)) or likely
            self.tally.cost += cost
            self._has_replied, self._failures_in_a_row = True, 0
            self._worst_cost_ratio = max(self._worst_cost_ratio, cost / likely if likely else 1)
            self._replies[ask.digest] = self._answer(ask, reply)
            self._save(ask, is_new=True)

    def _count_failure(self, error: RequestFailed) -> None:
        self.tally.failed[str(error)] += 1
        has_worked = self._has_replied or self._has_stored_replies
        # The runs that a working server refuses come first in every later command, and must not keep it from the rest.
        self._failures_in_a_row += not (has_worked and error.cause == "run")
        most = _MOST_FAILURES if has_worked or error.cause == "run" else _MOST_AT_FIRST
        if error.cause == "key" or self._failures_in_a_row >= most:
            self.tally.stopped = "the server does not answer these requests"

    def _answer(self, ask: Ask, reply: Reply) -> Answer:
        judged = Judged(ask.digest, self._model, self._prompt_digest, self._prompt.example_ids, ask.request.cut)
        tokens = (reply.usage and reply.usage.input_tokens) or 0
        if _SMALLEST_CONTEXT <= tokens < ask.request.characters / _MOST_CHARS_PER_TOKEN:
            judged.cut += ask.request.characters - round(tokens * _CHARS_PER_TOKEN)
            self.tally.cut_by_server += 1
        self.tally.cut += bool(ask.request.cut)
        self.tally.too_long += reply is TOO_LONG
        try:
            value, reason = self._prompt.read(reply.content)
        except ValueError as error:
            self.tally.unanswered[problem := reply.problem or str(error)] += 1
            return Answer(self._prompt.question.name, None, comment=problem, judged=judged)
        self.tally.answered += 1
        return Answer(self._prompt.question.name, value, comment=reason, judged=judged)

    def _save(self, ask: Ask, *, is_new: bool) -> None:
        """A reply that is no answer takes back this judge's earlier one, which was to another prompt or run."""
        question, item_id, seen = self._prompt.question.name, ask.subjects.item.id, ask.subjects.seen
        stored, answer = self._store.state("import", self._name, item_id), self._replies[ask.digest]
        judged = answer.judged and replace(answer.judged, prompt=self._prompt_digest)
        entry = stored.by_question.get((question, ask.turn_id))
        is_stored = (entry.answer.judged, entry.seen) == (judged, seen) if entry else is_blank(answer.value)
        is_done = all(digest in self._replies and self._replies[digest].value is not None for digest in ask.siblings)
        if is_stored and not is_new and (not is_done or stored.finished.get(question) == seen):
            return
        is_seen_before = stored.seen == seen
        # An answer on a turn that has since changed its id would otherwise follow that turn, and count twice.
        withdrawn = [
            Answer(question, None, turn_id)
            for (name, turn_id), other in stored.by_question.items()
            if name == question and turn_id != ask.turn_id
            if not (is_seen_before and other.seen is stored.seen) and other.seen != seen
        ]
        answers = [*withdrawn, replace(answer, turn_id=ask.turn_id, judged=judged)]
        save = new_save("import", self._name, item_id, ask.subjects, answers)
        save.seen, save.seen_as_before = None if is_seen_before else seen, is_seen_before
        save.finished = Finished([question]) if is_done else None
        self._store.append([save])

    def _likely_cost(self, ask: Ask) -> float:
        return self.cost_of(self.likely_usage(ask)) or 0


def _started(client: ModelClient, ask: Ask) -> Future[Reply]:
    """A pool's threads would be waited for at exit, and a request to a stalled server can take many minutes."""
    future: Future[Reply] = Future()

    def send() -> None:
        try:
            future.set_result(client.ask(ask.request.messages))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=send, daemon=True).start()
    return future


def _digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=12).hexdigest()
