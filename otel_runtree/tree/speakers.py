"""Decides who wrote each new message in the user's role. A role is not a speaker.

A message is the user's if it opens the run, or if it is new text after the agent's closing answer. It is the
application's if it quotes earlier turns, replaces history, carries a command's output, or comes while the agent is
still at work on one question. Where neither holds, it is shown as the likelier one, with a warning.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from functools import cached_property
from itertools import takewhile
from typing import Literal, NamedTuple

from otel_runtree.dialects.failure import hints_at_failure, reads_as_rejection
from otel_runtree.dialects.message import Message, placeholders_in, without_placeholders
from otel_runtree.model.item_parts import Turn
from otel_runtree.tree.evidence.basics import WAIT_FOR_A_PERSON_NS
from otel_runtree.tree.exchanges import Voice, is_closing, voice_of
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.purposes import ABOUT_A_SUMMARY
from otel_runtree.tree.questions import Questions
from otel_runtree.tree.quotes import Quoted, Quotes
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run
from otel_runtree.tree.turns import Conversation
from otel_runtree.tree.wording import (
    added_by_the_user,
    common_line,
    has_sentence,
    is_distinctive,
    is_transcript,
    quotes,
    restates,
)

# A user may repeat a name from a result, but hardly this many characters of a model's reply.
_SHORTEST_COPIED_PHRASE = 16
# A summary names itself within its first line or two.
_HEADING_LENGTH = 200
_COMMAND = re.compile(r"```|</\w+>\s*\Z|^Action\b", re.MULTILINE)
_COMMAND_OUTPUT = re.compile(
    r"(?i)<\w*(?:output|result|response|return_?code|exit_?code|observation|stdout)>|observation ?\d*:|exit ?code: -?\d"
)
_OUTPUT_LABEL = re.compile(r"(?i)(?:\w+ ){0,2}(?:results?|output|stdout|stderr):")
_TAGGED = re.compile(r"<([\w-]+)[^<>]*>.*</\1>\Z", re.DOTALL)
_LAID_OUT = re.compile(r"[\n:<{\[]")
_LABEL = re.compile(r"\w+(?: \w+){0,2}:")
_STRUCTURE = re.compile(r"""[{\[]["']\w+["']:""")

Author = Literal["user", "summary", "prompt", "command"]


class Verdict(NamedTuple):
    author: Author
    quoted: Quoted
    """For the user, only their own words."""


class Speakers:
    def __init__(self, tree: Tree, conversation: Conversation, questions: Questions) -> None:
        self._questions = questions
        self.quotes = Quotes(conversation)
        self._dialogue = [llm for llm in tree.llms if not llm.aside_rule and llm.inputs]
        self._runs = tree.runs
        self._executors = [run.start for run in tree.of_kind("agent") if not (run.members or run.is_delegated)]
        """When each agent started that calls no model."""
        self._invocations: dict[Run | None, Run | None] = {None: None}
        self._asked: set[Run | None] = set()
        """The invocations that have had their question."""
        self._addressed: set[Voice] = set()
        """The voices that the user has spoken to."""
        self._addressed_agents: set[str | None] = set()
        self.question: Turn | None = None
        self._guessed_in: Run | None = None
        """The call in which the last question was found, if no span recorded it."""
        self._is_answered = False
        self._is_working = False
        """True if the dialogue has replied to the last question, but not closed."""
        self.prompts: set[str] = set()
        """The texts that are known to be the application's."""
        self._summaries: set[str | None] = set()
        """The ids of the turns that are a summariser's reply."""

    def note_question(self, turn: Turn, run: Run) -> None:
        self._guessed_in = None if self._questions.is_recorded(turn.text) else run
        self.question, self._is_answered, self._is_working = turn, False, False
        self._asked.add(self._invocation_of(run))

    def note_reply(self, llm: Run) -> None:
        """A voice that was given the user's words is one that the user speaks to."""
        if self.question and any(self.question.text in message.text for message in llm.inputs[-1:]):
            self._addressed.add(voice_of(llm))
            self._addressed_agents.add(llm.agent.name if llm.agent and not llm.aside_rule else None)
        if not (llm.aside_rule or llm.is_silent or self._is_delegated(llm)):
            self._is_answered = is_closing(llm) and llm.status != "error"
            self._is_working = not self._is_answered and llm.status != "error"

    def note_aside(self, llm: Run, reply: Turn) -> None:
        directions = [*llm.instructions, *(message.text for message in llm.inputs[-1:])]
        is_named = any(ABOUT_A_SUMMARY.search(text) for text in directions)
        if is_named or llm.aside_rule in (Rule.REPLACES_HISTORY, Rule.INTERRUPTS_A_LOOP):
            self._summaries.add(reply.turn_id)

    def may_be_asked(self, text: str) -> bool:
        """False while the agent is at work on a question, and for that question again before it has an answer."""
        if not self.question or self._is_answered:
            return True
        return not (self._is_working or restates(text, self.question.text) or restates(self.question.text, text))

    def next_in_dialogue(self, aside: Run) -> Run | None:
        """The first call of the dialogue that had not ended when the aside started."""
        at = bisect_left(self._dialogue, aside.start + 1, key=lambda llm: llm.end)
        return self._dialogue[at] if at < len(self._dialogue) else None

    def question_in(self, aside: Run, text: str) -> str | None:
        """The user's new words in an aside's prompt: a recorded task, or what the dialogue is asked next."""
        if text in self.prompts:
            return None
        if (task := self._questions.unshown_task_in(aside, text)) and not self.quotes.find(task).whole_turns():
            return task
        if not (following := self.next_in_dialogue(aside)):
            # A guard may have stopped the run, so that nobody else was asked.
            is_first = not (self.question or self._dialogue)
            is_next = voice_of(aside) in self._addressed and not self.quotes.find(text).quotes
            return text if is_first or is_next else None
        heard = [message.text for message in following.inputs if message.role == "user"]
        # A guard may have stopped an earlier question, which the dialogue then has only in its history.
        if not following.previous and text in heard and not self.quotes.find(text).quotes:
            return text
        if not heard:
            return None
        if restates(text, heard[-1]) or restates(heard[-1], text):
            found: str | None = min(text, heard[-1], key=len)
        else:
            # Two prompts may also share a line of the framework's. Only the opening is trusted to be the question.
            found = None if self.question else common_line(text, heard[-1])
        return found if found and not self.quotes.find(found).whole_turns() else None

    def judge(self, llm: Run, message: Message, text: str, is_recorded: bool) -> Verdict | Rule:
        """`text` is the message, or the task in it that a span recorded, in which case `is_recorded` is set."""
        is_inserted = any(message is inserted for inserted in llm.inserted)
        is_opening = not self.question or (self._guessed_in is llm and not llm.previous)
        if is_opening and not (llm.aside_rule or is_inserted or self._is_delegated(llm)):
            return self._opening(llm, message, text, is_recorded)
        if self._is_command_output(llm, text) and not is_recorded:
            return Verdict("command", Quoted(text, ()))
        if llm.stated("messages_are_new") and not llm.aside_rule and not self._is_delegated(llm):
            return Verdict("user", Quoted(text, ()))
        quoted = self.quotes.find(text)
        if self._is_copy(llm, quoted, is_inserted):
            return Rule.RETOLD_TURNS
        if any(turn.turn_id in self._summaries for turn in quoted.whole_turns()):
            return Verdict("summary", quoted)
        is_context = not (llm.previous or is_recorded or message in llm.inputs[-1:])
        if is_inserted or (is_context and (quoted.quotes or self._is_summary(message) or _TAGGED.match(text))):
            return Verdict("summary" if self._has_dropped_history(llm, text) else "prompt", quoted)
        if llm.aside_rule or self._is_delegated(llm) or (text in self.prompts and is_distinctive(text)):
            return Verdict("prompt", quoted)
        if self._is_built_from_turns(llm, quoted):
            if self._is_answered and (added := added_by_the_user(quoted.text[quoted.quotes[-1].end :])):
                return Verdict("user", Quoted(added, ()))
            if not (self._is_answered and self._follows_a_wait(llm) and not is_transcript(text)):
                return Verdict("prompt", quoted)
        return Verdict("user", Quoted(text, ())) if self._is_users_turn(llm, text) else Verdict("prompt", quoted)

    def opens_with_a_summary(self, llm: Run) -> bool:
        """For a call whose history nobody said here. If its voice has spoken here, that history replaced its own."""
        first = llm.new_messages[0]
        is_in_place = first.role == "assistant" and first is llm.inputs[0] and not llm.previous
        return (is_in_place and voice_of(llm) in self._addressed and has_sentence(first.text)) or self._is_summary(
            first
        )

    def _is_summary(self, message: Message) -> bool:
        if self._summaries and any(
            turn.turn_id in self._summaries for turn in self.quotes.find(message.text).whole_turns()
        ):
            return True
        heading = message.text[:_HEADING_LENGTH].partition("\n")[0]
        is_heading = heading.rstrip().endswith(":") and "summary" in heading.lower()
        return message.role == "user" and is_heading and bool(ABOUT_A_SUMMARY.search(heading))

    def _opening(self, llm: Run, message: Message, text: str, is_recorded: bool) -> Verdict:
        """Beside the question, the first call may be given a summary or other context in messages of their own."""
        if not is_recorded and len(llm.new_messages) > llm.replayed_count + 1:
            if self._is_summary(message):
                return Verdict("summary", self.quotes.find(text))
            is_beside_the_question = self._questions.is_asked_in(llm)
            # A user may write twice before an answer, but context mostly comes under a label or in several lines.
            if is_beside_the_question and not _LAID_OUT.search(text):
                _doubt(llm, "the application's, since the recorded question is another, but it may be the user's")
            if is_beside_the_question or (_TAGGED.match(text) and message not in llm.inputs[-1:]):
                return Verdict("prompt", self.quotes.find(text))
        if not is_recorded and is_transcript(text):
            _doubt(llm, "the user's, but it holds a transcript, which an application may have packed")
        return Verdict("user", Quoted(text, ()))

    def _is_command_output(self, llm: Run, text: str) -> bool:
        """A loop without tool calls runs the command in the model's reply, and sends the output as the next message."""
        if not (llm.previous and gives_a_command(llm.previous)):
            return False
        # An agent that calls no model, and ran between the two calls, is what ran the command.
        at = bisect_left(self._executors, llm.previous.end)
        was_executed = at < len(self._executors) and self._executors[at] <= llm.start
        # A user may paste a program's output under such a label too, but needs time to run it.
        is_labelled = _OUTPUT_LABEL.match(text) and not self._follows_a_wait(llm)
        return was_executed or bool(is_labelled or _COMMAND_OUTPUT.match(text))

    def _is_copy(self, llm: Run, quoted: Quoted, is_inserted: bool) -> bool:
        """True for the question without the template that it was first seen in, and for turns retold as data."""
        question = self.question.text if self.question else ""
        if self._is_answered and not is_inserted and (llm.previous or voice_of(llm) in self._addressed):
            return False
        if (
            self.question
            and not self._is_answered
            and without_placeholders(quoted.text) == without_placeholders(question)
        ):
            # A guard may have been given the words without the picture that came with them.
            self.question.text = max(question, quoted.text, key=len)
            return True
        if (is_inserted or not llm.previous) and quoted.text != question and restates(question, quoted.text):
            return True
        if not quoted.quotes or has_sentence(rest := quoted.rest()):
            return False
        return bool(_STRUCTURE.search(rest)) or (
            is_inserted and all(quote.turn.step_type == "user" for quote in quoted.quotes)
        )

    def _has_dropped_history(self, llm: Run, text: str) -> bool:
        if llm.previous and llm.previous.inputs:
            opening = llm.previous.inputs[0]
            return (text == llm.inputs[0].text and opening not in llm.inputs) or bool(ABOUT_A_SUMMARY.search(text))
        return bool(ABOUT_A_SUMMARY.search(text[:_HEADING_LENGTH]))

    def _is_built_from_turns(self, llm: Run, quoted: Quoted) -> bool:
        """A user may quote one thing that was said to them, or ask again. An application quotes more, or to others."""
        whole = quoted.whole_turns()
        if self._is_answered and (llm.previous or voice_of(llm) in self._addressed):
            own = [message.text for message in llm.inputs if message.role != "user"]
            # A user sees the results of the application's own tools too, and then has more to say about them.
            unseen = [
                turn
                for turn in whole
                if turn.step_type != "user"
                and turn.text not in own
                and (turn.step_type in ("answer", "thought") or 2 * len(turn.text) > len(quoted.text))
            ]
            return bool(unseen) or (len(whole) > 1 and any(turn.step_type == "user" for turn in whole))
        return bool(whole) or any(quote.end - quote.start >= _SHORTEST_COPIED_PHRASE for quote in quoted.quotes)

    def _is_users_turn(self, llm: Run, text: str) -> bool:
        """For new text that quotes nothing."""
        if self._follows_a_wait(llm):
            return True
        previous, invocation = llm.previous, self._invocation_of(llm)
        is_addressed = voice_of(llm) in self._addressed
        if invocation and invocation in self._asked:
            # An application may put its own span around a whole chat, and record the first question on it.
            if reads_as_rejection(text) or not (is_addressed or previous):
                return False
            if invocation.spans[0].is_framework:
                is_a_retry = hints_at_failure(text) or (self.question and quotes(text, self.question.text))
                if is_addressed and self._is_answered and not is_a_retry:
                    _doubt(
                        llm, "the application's, since the agent was still running, but the user may have written it"
                    )
                return False
        elif invocation and (is_addressed or previous or (llm.agent and llm.agent.name in self._addressed_agents)):
            return True
        if previous and not is_closing(previous) and any(request.result for request in previous.requests):
            if not (text in placeholders_in(text) or text.startswith("<")) and previous.agent is llm.agent:
                _doubt(llm, "the application's, since it follows a tool's result, but the user may have written it")
            return False
        if not (is_addressed or previous or self._guessed_in is llm):
            if not self._is_answered or caller_of(llm.agent) or _LABEL.fullmatch(text):
                return False
            _doubt(llm, "the user's, but it goes to another agent, so the application may have written it")
        return True

    @cached_property
    def _ends(self) -> list[int]:
        return sorted(
            run.end for run in self._runs if run.kind != "agent" and not (run.kind == "chain" and run.children)
        )

    def _follows_a_wait(self, llm: Run) -> bool:
        at = bisect_left(self._ends, llm.start + 1)
        return bool(at) and llm.start - self._ends[at - 1] >= WAIT_FOR_A_PERSON_NS

    def _invocation_of(self, start: Run) -> Run | None:
        """The outermost run around this one that was started to deal with one question."""
        path = []
        run: Run | None = start
        while run and run not in self._invocations:
            path.append(run)
            run = run.parent
        invocation = self._invocations[run]
        for run in reversed(path):
            is_stronger = not invocation or (not invocation.spans[0].is_framework and _is_frameworks(run))
            if run.has_a_task or (is_stronger and self._takes_one_question(run)):
                invocation = run if run.spans else invocation
            self._invocations[run] = invocation
        return invocation

    def _takes_one_question(self, run: Run) -> bool:
        if not run.spans or run.kind not in ("agent", "chain") or run.stated("spans_a_chat"):
            return False
        return (_is_frameworks(run) and run.spans[0].kind == "agent") or bool(self._questions.task_of(run))

    def _is_delegated(self, llm: Run) -> bool:
        agent = llm.agent
        while agent and agent.request and agent.request.is_handoff:
            agent = agent.parent.agent if agent.parent else None
        return agent is not None and agent.is_delegated and not llm.stated("messages_are_new")


def _is_frameworks(run: Run) -> bool:
    return bool(run.spans) and run.spans[0].is_framework


def caller_of(agent: Run | None) -> Run | None:
    """The agent around this one, if it calls a model itself. One that does not is only a workflow."""
    if not (agent and agent.parent and (caller := agent.parent.agent)):
        return None
    earlier = takewhile(lambda run: run.start <= agent.start, caller.members)
    return caller if any(run.kind == "llm" and not run.aside_rule for run in earlier) else None


def gives_a_command(llm: Run | None) -> bool:
    return bool(llm and llm.reply and _COMMAND.search(llm.reply.text))


def _doubt(llm: Run, how: str) -> None:
    llm.warn(
        "uncertain_speaker",
        f"A message to this call is shown as {how}. Record the user's words as the input of the agent's span.",
    )
