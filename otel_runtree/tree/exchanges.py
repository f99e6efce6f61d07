"""Groups model calls into exchanges, each from a prompt to the reply that closes it, and says what form a reply has."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from otel_runtree.dialects.message import without_placeholders
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.values import as_json
from otel_runtree.tree.evidence.basics import encloses
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.quotes import texts_in
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run, ancestors, is_above
from otel_runtree.tree.wording import (
    common_line,
    has_sentence,
    is_distinctive,
    main_argument,
    restates,
)

# Instructions often end in the date or in the user's details, so a voice is known by how they start.
_VOICE_LENGTH = 48
# This many spans above a model call pass the steps and the wrappers of any agent's loop.
_NEAREST_SPANS = 12
# An exchange's results are looked for in what its first few calls asked, which keeps a long loop's comparisons short.
_CALLS_COMPARED = 6
_MOST_WORDS_OF_A_LABEL = 3
_FENCE = re.compile(r"\A```\w*\s*|\s*```\Z")
# A label in capitals with a reason after it, or several fields in tags.
_RULING = re.compile(r"[A-Z][A-Z_]+[:.,] .{1,200}|(?s:(?:<(\w+)>[^<]{0,400}</\1>\s*){2,})")
# A title ends in a letter or a digit. Thai and Lao end no sentence with a mark, so there nothing tells.
_HEADLINE = re.compile(r"""["'*#\s]*(?:\S{1,20} ){0,9}\S{0,20}[^\W_\u0e00-\u0eff]["'*]*""")
_DIGITS = re.compile(r"\d+")


class Voice(NamedTuple):
    """Who speaks in a model call, as far as the trace tells."""

    agent: str | None
    step: str | None
    instructions: str | None


class Exchange:
    def __init__(self, first: Run, voice: Voice) -> None:
        self.calls, self.voice = [first], voice
        self.last_place = 0
        """The place of its last call among all model calls, whose order holds under a coarse clock too."""
        self.rule: Rule | None = None
        """Why it is beside the dialogue, if it is."""

    @cached_property
    def reply(self) -> str:
        """The closing words, or the arguments of the call that stands for them."""
        last = self.calls[-1]
        if last.reply and last.requests and all(request.read_by is last for request in last.requests):
            return last.reply.text
        if last.requests and not self.last_call_ran:
            return as_json(last.requests[-1].arguments)
        if last.requests and (run := last.requests[-1].run) and run.kind == "agent" and run.members:
            # The reply of the agent that it passed the question to is this exchange's own.
            last = run.members[-1]
        return last.reply.text if last.reply and not last.requests else ""

    @cached_property
    def data(self) -> Any:
        """The reply's object, if it is one or a list that starts with one."""
        data = decoded(_FENCE.sub("", self.reply))
        return data[0] if type(data) is list and data else data

    @cached_property
    def gist(self) -> str:
        """The text that an application would take from the reply and pass on."""
        return main_argument(self.data) if type(self.data) is dict else self.reply

    @property
    def last_call_ran(self) -> bool:
        return any(has_run(request.run) for request in self.calls[-1].requests)

    @cached_property
    def uses_tools(self) -> bool:
        return any(has_run(request.run) for llm in self.calls for request in llm.requests)

    @cached_property
    def has_history(self) -> bool:
        return any(message.role == "assistant" for message in self.calls[0].inputs)

    @property
    def leads_a_dialogue(self) -> bool:
        """True for words from a voice that works with tools, or that goes on from its own history."""
        first = self.calls[0]
        goes_on = voice_of(first.previous) == self.voice if first.previous else first.replayed_count > 0
        return not self.is_brief and (self.uses_tools or (goes_on and any(self.voice)))

    @cached_property
    def is_verdict(self) -> bool:
        """True for a reply that is meant for a program: an object or a label."""
        if self.uses_tools or not self.reply:
            return False
        is_label = (
            self.reply.isascii() and len(self.reply.split(maxsplit=_MOST_WORDS_OF_A_LABEL)) <= _MOST_WORDS_OF_A_LABEL
        )
        # Words with a full stop are a short answer, and not a label.
        is_label = is_label and not (" " in self.reply and self.reply.endswith((".", "!", "?")))
        return is_label or bool(_RULING.fullmatch(self.reply)) or type(self.data) is dict

    @cached_property
    def is_brief(self) -> bool:
        """True for a verdict, or for a line that is no sentence, as a title is."""
        return self.is_verdict or bool(_HEADLINE.fullmatch(self.reply))

    @property
    def worded_fields(self) -> frozenset[str]:
        """Where the reply has sentences. A router may answer in the end, in prose or in a field so far left empty."""
        if type(self.data) is dict:
            return frozenset(key for key, value in self.data.items() if has_sentence(str(value)))
        return frozenset(["tools"] if self.uses_tools else [] if self.is_verdict else ["prose"])

    @cached_property
    def question(self) -> str:
        asked = (message.text for message in reversed(self.calls[0].inputs) if message.role == "user")
        return without_placeholders(next(asked, ""))

    @cached_property
    def prompt(self) -> str:
        first = self.calls[0]
        return "\n".join([*first.instructions, *(message.text for message in first.inputs)])

    @property
    def is_bare(self) -> bool:
        """Calls with no instructions cannot be told apart by their voice."""
        return not self.calls[0].instructions

    def continues(self, other: Exchange) -> bool:
        return self.voice == other.voice and self.calls[0].previous is other.calls[-1]

    def was_given(self, text: str) -> bool:
        return restates(self.prompt, text)

    def has_read(self, other: Exchange) -> bool:
        """Whether it was given something that the other exchange produced."""
        first = self.calls[0]
        results = (request.result for llm in other.calls[:_CALLS_COMPARED] for request in llm.requests)
        made = [other.gist, *texts_in(other.data), *(result.text for result in results if result)]
        return first.previous in other.calls or any(is_distinctive(text) and self.was_given(text) for text in made)

    def reads_only_the_question_of(self, answerer: Exchange) -> bool:
        """True for a fresh call on a question that the dialogue has just answered, which is not given that answer."""
        is_fresh = not (self.has_history or self.has_read(answerer))
        is_later = answerer.calls[-1].end <= self.calls[0].start
        return answerer.leads_a_dialogue and is_fresh and is_later and self.shares_the_question(answerer)

    def output_beside(self, other: Exchange) -> str:
        """The answer that was recorded by the nearest run that holds both exchanges and has one."""
        last = self.calls[-1]
        # A runtime that passes messages hangs the next speaker's span under the last one's, which has ended by then.
        holders = (run for run in nearest_above(last) if is_above(run, other.calls[-1]) and encloses(run, last))
        return next(filter(None, (run.first(FieldReader.answer) for run in holders)), "")

    def is_output_beside(self, other: Exchange) -> bool:
        """A dump of a whole state holds every reply, so it shows only that this one is not passed over."""
        output = self.output_beside(other)
        return restates(output, self.gist or self.reply) and not (other.gist and restates(output, other.gist))

    def shares_the_question(self, other: Exchange) -> bool:
        """Calls in one voice with a line in common are a batch, and with equal prompts they are tries."""
        if self.voice != other.voice:
            is_held = self.was_given(other.question) or restates(other.question, self.question)
            return is_held or common_line(self.question, other.question) is not None
        recorded = (
            run.first(FieldReader.task) or run.first(FieldReader.sole_text) for run in nearest_above(self.calls[0])
        )
        asked = (self.question, other.question, *filter(None, recorded))
        return self.question != other.question and any(
            restates(self.question, text) and restates(other.question, text) for text in asked
        )


def has_run(run: Run | None) -> bool:
    """False for a call that only carries a structured reply, or that nothing carried out."""
    return run is not None and not run.is_final_answer and bool(run.spans or run.status or run.is_paused)


def voice_of(llm: Run) -> Voice:
    opening = _DIGITS.sub("0", llm.instructions[0][:_VOICE_LENGTH].partition("\n")[0]) if llm.instructions else None
    return Voice(llm.agent.name if llm.agent else None, _step_around(llm), opening)


def _step_around(llm: Run) -> str | None:
    """The name of the nearest step within the call's own agent."""
    for above in nearest_above(llm):
        if above is llm.agent:
            break
        if above.is_step:
            return above.name
    return None


def is_closing(llm: Run) -> bool:
    """True if the model's reply ended its loop."""
    return all(request.read_by is llm or (request.run and request.run.is_final_answer) for request in llm.requests)


def nearest_above(run: Run) -> Iterator[Run]:
    return islice(ancestors(run), _NEAREST_SPANS)


def exchanges_by_task(tree: Tree) -> dict[Run | None, list[Exchange]]:
    """The exchanges in order of start, by the call within which they ran. Those outside any call are under None."""
    task_of: dict[Run | None, Run | None] = {None: None}
    for run in tree.runs:
        task_of[run] = run if run.kind in ("tool", "retriever") or run.has_a_task else task_of[run.parent]
    tasks: dict[Run | None, list[Exchange]] = {}
    ending_in: dict[Run | None, Exchange] = {}
    for place, llm in enumerate(llm for llm in tree.llms if not llm.is_silent):
        exchange, voice = ending_in.get(llm.previous), voice_of(llm)
        is_prompted = bool(llm.inputs) and llm.inputs[-1].role == "user"
        if exchange and exchange.voice == voice and not is_prompted and not is_closing(exchange.calls[-1]):
            del ending_in[llm.previous]
            exchange.calls.append(llm)
        else:
            tasks.setdefault(task_of[llm], []).append(exchange := Exchange(llm, voice))
        ending_in[llm], exchange.last_place = exchange, place
    return tasks
