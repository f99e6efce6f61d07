"""Writes the tree as a conversation in which everything said or done stands once.

    agent                                 user          Weather?             the new message of call 1
    ├─ call 1, asks for c1 and c2   =>    action        look(city="Oslo")    c1 comes first, as it was asked first,
    ├─ look c2                            observation   Rain                 and each result follows its call
    ├─ look c1                            action        look(city="Rome")
    └─ call 2                             observation   Sun
                                          answer        Take a coat.         the reply of call 2

The walk goes down the tree, but a run that a model asked for is visited from that model call. A sub-agent's turns stand
between the delegating action and its result, which is left out if it only repeats the sub-agent's answer. The walk uses
a stack and not recursion, because a trace may be thousands of levels deep.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

from otel_runtree.dialects.copies import is_cut_from
from otel_runtree.dialects.message import Message
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.values import as_json
from otel_runtree.model.item_parts import Turn
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.inputs import Inputs
from otel_runtree.tree.results import mentions, repeats_turn, result_of, shown_result
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run
from otel_runtree.tree.search import bounded
from otel_runtree.tree.turns import Conversation, make_thought
from otel_runtree.tree.wording import (
    argument_values,
    call_text,
    has_sentence,
    is_dump,
    quotes,
    restates,
    texts_differ,
    without_spaces,
)

_SAID_BY_AGENTS = ("thought", "answer")
_ANSWER_KEYS = {"answer", "response", "output", "result"}


def narrate(tree: Tree, *, is_complete: bool) -> Conversation:
    return _Narrator(tree, is_complete).narrate()


class _Narrator:
    def __init__(self, tree: Tree, is_complete: bool) -> None:
        self._tree = tree
        self._show, self._drop = tree.decisions.show, tree.decisions.drop
        self._conversation = Conversation()
        self._inputs = Inputs(tree, self._conversation, is_complete)
        self._todo: list[tuple[Callable[[Run], None], Run]] = []
        self._entered: set[Run] = set()
        self._last_answer = self._conversation.last_answer
        self._first_turn: dict[Run, int] = {}
        self._first_search: dict[Run, Run] = {}
        self._first_llm: dict[Run, Run] = {}
        self._llms_of: dict[Run | None, list[Run]] = {}
        for run in tree.of_kind("llm", "retriever"):
            # An attempt that failed with no messages says nothing of what the agent was asked.
            if run.kind == "retriever" or run.inputs or run.status != "error":
                _note_first(run, self._first_llm if run.kind == "llm" else self._first_search)
            if run.kind == "llm" and run.inputs and not run.aside_rule:
                self._llms_of.setdefault(run.agent, []).append(run)

    def narrate(self) -> Conversation:
        todo = self._todo
        # Calls that wait on each other in a malformed trace are reached only by the later rounds.
        for run in self._tree.runs:
            if run not in self._entered:
                self._enter(run)
            while todo:
                step, subject = todo.pop()
                step(subject)
        return self._conversation

    def _enter(self, run: Run) -> None:
        # A refused call of an earlier trace has neither a span nor a request, and is shown with the history.
        if run in self._entered or (run.kind == "tool" and not (run.spans or run.request)):
            return
        kind, todo = run.kind, self._todo
        if kind == "llm" and (causes := [cause for cause in _causes_of(run) if cause not in self._entered]):
            todo += [(self._enter, run), *((self._enter, cause) for cause in reversed(causes))]
            return
        self._entered.add(run)
        run.sequence = len(self._entered)
        if kind in ("tool", "retriever") and not run.request:
            self._add_question_before(run)
        if run.status == "error" or kind in ("agent", "tool", "retriever"):
            todo.append((self._leave, run))
        # A run that a model asked for is shown after that model call, in the order asked.
        for child in reversed(run.children):
            if not child.request or child.request.is_handoff:
                todo.append((self._enter, child))
        if kind == "llm":
            if run.status == "error" and not run.inputs:
                self._add_input_of_retry(run)
            self._inputs.add(run)
            self._add_reply(run)
        elif kind != "chain" and kind != "embedding":
            if (kind != "agent" or run.is_delegated) and not (run.request and run.request.is_handoff):
                self._add_action(run)
            self._first_turn[run] = len(self._conversation.turns)
            if kind == "agent":
                self._add_opening(run)

    def _add_opening(self, agent: Run) -> None:
        """The question comes first, also when a search or a tool ran before the first model call."""
        llm, questions = self._first_llm.get(agent), self._inputs.questions
        self._inputs.add_opening(agent, llm)
        if llm and llm.agent is agent and not agent.is_delegated:
            if (retriever := self._first_search.get(agent)) and retriever.start <= llm.start:
                questions.add_query(agent, retriever)
            if llm.replayed_count or questions.is_asked_in(llm):
                self._inputs.add(llm, agent.start)

    def _add_question_before(self, call: Run) -> None:
        """A tool that the application runs for a question precedes the model call that first records that question."""
        llms = self._llms_of.get(call.agent, [])
        at = bisect_left(llms, call.start, key=lambda llm: llm.start)
        if call.is_in_call or at == len(llms):
            return
        llm, previous = llms[at], llms[at].previous
        asked = [message.text for message in llm.new_messages[llm.replayed_count :] if message.role == "user"]
        result = result_of(call)
        if (
            not asked
            or (result and any(quotes(text, result.text) for text in asked))
            or (call.kind == "retriever" and not previous)
        ):
            return
        # Between two model calls, a tool is the earlier one's if that asked for it in prose, or ended nearer to it.
        if at and (mentions(llms[at - 1], call.name) or call.start - llms[at - 1].end < llm.start - call.end):
            return
        self._inputs.add(llm, call.start)

    def _add_input_of_retry(self, failed: Run) -> None:
        """An attempt that failed with no messages was asked what the next call beside it records."""
        llms = self._llms_of.get(failed.agent, [])
        at = bisect_left(llms, failed.end, key=lambda llm: llm.start)
        if at < len(llms) and llms[at].parent is failed.parent and llms[at].model == failed.model:
            retry = llms[at]
            if not retry.previous or retry.previous in self._entered:
                self._inputs.add(retry, failed.start)

    def _add_reply(self, llm: Run) -> None:
        reply, todo = llm.reply, self._todo
        self._inputs.speakers.note_reply(llm)
        if not llm.aside_rule:
            self._conversation.latest_results, self._conversation.latest_tools = [], set()
        if not reply:
            return
        # If the agent calls the model again with no new question, its last words were a thought and not its answer.
        if not llm.aside_rule and (earlier := self._last_answer.pop(llm.agent, None)) and not llm.input_is_cut:
            make_thought(earlier)
        if reply.reasoning:
            self._add_said(llm, "reasoning", "thought", reply.reasoning)
        if reply.text and llm.requests and not all(request.read_by is llm for request in llm.requests):
            self._add_said(llm, "text", "thought", reply.text)
        elif reply.text:
            # The provider ran the calls within the reply, which may have announced them first.
            if llm.requests and _closing_words(reply) != reply.text:
                self._add_said(llm, "lead", "thought", reply.lead)
            todo.append((self._add_answer, llm))
        for request in reversed(llm.requests):
            if request.run:
                todo.append((self._add_action if request.is_handoff else self._enter, request.run))
            else:
                self._drop(Rule.EMPTY, llm, request.call)

    def _add_answer(self, llm: Run) -> None:
        assert llm.reply
        turn = self._add_said(llm, "text", "answer", _closing_words(llm.reply) if llm.requests else llm.reply.text)
        self._show(turn, llm, llm.reply.text)
        self._note_answer(llm, turn)

    def _note_answer(self, speaker: Run, turn: Turn) -> None:
        if speaker.aside_rule:
            self._inputs.speakers.note_aside(speaker, turn)
            return
        if earlier := self._last_answer.get(speaker.agent):
            make_thought(earlier)
        self._last_answer[speaker.agent] = turn

    def _add_said(self, llm: Run, label: str, step_type: str, text: str) -> Turn:
        turn = self._conversation.add(f"{llm.id}:{label}", llm, step_type, text, llm.end)
        self._show(turn, llm, text)
        return turn

    def _add_action(self, run: Run) -> None:
        request, tool = run.request, run.tool or run
        arguments: Any = request.arguments if request else None
        if arguments is None and run.kind == "retriever" and (query := run.first(FieldReader.task)):
            arguments = {"query": query}
        elif arguments is None and not (request and request.is_handoff):
            arguments = tool.recorded_arguments()
        elif request and request.llm.input_is_cut and request is request.llm.requests[-1] and tool.kind == "tool":
            arguments = tool.recorded_arguments() or arguments
        if run.is_final_answer:
            self._add_final_answer(run, arguments)
            return
        name = request.call.name or tool.name if request else tool.name
        caller = request.llm.agent if request else run.parent.agent if run.parent else None
        turn = self._conversation.add(
            _turn_id(run, "call"), run, "action", call_text(name, arguments), tool.start, caller
        )
        turn.tool = name
        recorded_id = (request and request.call.id) or tool.call_id
        self._conversation.call_ids[run] = self._conversation.describe_call(turn, recorded_id, arguments)
        if request:
            self._show(turn, request.llm, request.call)
        if run.kind == "agent":
            turn.addressee = run.name

    def _add_final_answer(self, run: Run, arguments: Any) -> None:
        values, call = argument_values(arguments), run.request.call if run.request else None
        speaker = run.request.llm if run.request else run.agent or run
        if not values:
            self._drop(Rule.EMPTY, speaker, call)
            return
        # Any other name is a field of a structured answer.
        is_bare = len(values) == 1 and (type(arguments) is not dict or arguments.keys() <= _ANSWER_KEYS)
        answer = values[0] if is_bare else arguments
        text = answer if type(answer) is str else as_json(answer)
        turns = self._conversation.turns
        if turns and turns[-1].text == text and self._conversation.runs[-1] is speaker:
            del turns[-1], self._conversation.runs[-1]
            self._drop(Rule.FINAL_ANSWER, speaker, text)
        turn = self._conversation.add(_turn_id(run, "call"), speaker, "answer", text, run.start)
        self._note_answer(speaker, turn)
        self._show(turn, speaker, call)

    def _leave(self, run: Run) -> None:
        if run.status == "error":
            # An agent that went on to call a tool and then failed had not closed, though its calls were not recorded.
            if (said := self._last_answer.get(run)) and run.members and run.members[-1].kind == "tool":
                make_thought(said)
            self._add_failure(run)
        elif run.is_final_answer:
            self._drop_result(Rule.FINAL_ANSWER, run)
        elif run.request and run.request.is_handoff:
            self._drop_result(Rule.HANDOFF_RESULT, run)
        else:
            if run.kind == "agent":
                self._add_own_answer(run)
            text, last = shown_result(run), self._last_turn_in(run)
            if text and not (last and repeats_turn(text, last)):
                # A sub-agent whose model calls were not recorded has its answer only in the call's result.
                is_answer = run.tool not in (None, run) and run not in self._first_llm and not is_dump(text)
                self._add_outcome(
                    run, "answer" if is_answer and not (last and last.step_type == "answer") else "observation", text
                )
            else:
                self._drop_result(Rule.REPEATS_INNER_TURN if text else Rule.EMPTY, run)

    def _add_failure(self, run: Run) -> None:
        if run.repeats_failure:
            self._drop_result(Rule.REPEATS_INNER_FAILURE, run)
        elif run.error and not run.is_transport:
            self._add_outcome(run, "error", run.error)
        elif run.kind in ("tool", "retriever", "llm"):
            self._add_outcome(run, "error", "The call failed, with no message recorded.")
        else:
            self._drop_result(Rule.INSIDE_A_CALL if run.error else Rule.EMPTY, run)

    def _last_turn_in(self, run: Run) -> Turn | None:
        turns = self._conversation.turns
        for at in reversed(range(self._first_turn[run], len(turns))):
            if run.aside_rule or not turns[at].aside:
                return turns[at]
        return None

    def _add_own_answer(self, agent: Run) -> None:
        """An agent may have recorded an answer of its own, where its model gave none or in the place of that."""
        last, earlier = self._last_turn_in(agent), self._last_answer.get(agent)
        has_handed_over = any(request.is_handoff for llm in agent.members[-1:] for request in llm.requests)
        if has_handed_over:
            return
        answer = _edited_answer(agent, last.text) if last and last is earlier else _own_answer(agent)
        if not answer or (agent in self._first_llm and is_dump(answer)):
            return
        turns = self._conversation.turns
        within = (turns[at] for at in reversed(range(self._first_turn[agent], len(turns))))
        said = list(bounded(agent, (turn for turn in within if turn.step_type in _SAID_BY_AGENTS)))
        is_joined = without_spaces(answer) == without_spaces("".join(turn.text for turn in reversed(said)))
        # Words that an agent adds around its own answer are a template, but around another's they are its own.
        if (
            is_joined
            or (last and last.text == answer)
            or any(
                restates(turn.text, answer) or (turn.agent_id == agent.name and restates(answer, turn.text))
                for turn in said
            )
        ):
            self._drop(Rule.REPEATS_INNER_TURN, agent, answer)
            return
        if earlier:
            make_thought(earlier)
        self._show(self._conversation.add(f"{agent.id}:answer", agent, "answer", answer, agent.end), agent, answer)

    def _add_outcome(self, run: Run, step_type: str, text: str) -> None:
        turn = self._conversation.add(_turn_id(run, "result"), run, step_type, text, run.end)
        turn.call_id = self._conversation.call_ids.get(run)
        request, result = run.request, result_of(run)
        if request and request.result and request.result.text != text:
            self._conversation.other_wordings.append((turn, request.result.text))
        if run.kind == "tool" or run.kind == "retriever":
            turn.tool = request.call.name or run.name if request else run.name
        self._conversation.latest_results.append(text)
        self._conversation.latest_tools.add(run.name)
        self._conversation.all_results.add(text)
        self._drop(Rule.FAILURE_TEXT if step_type == "error" else Rule.TOOL_RESULT, run, run.result)
        reader = request.read_by if request and result is request.result else None
        self._show(turn, run, run.error)
        if step_type != "error" or not run.exception:
            self._show(turn, reader or run, result)

    def _drop_result(self, rule: Rule, run: Run) -> None:
        self._drop(rule, run, run.result, run.error)
        if run.request and run.request.read_by:
            self._drop(rule, run.request.read_by, run.request.result)


def _causes_of(run: Run) -> Sequence[Run]:
    """Where their times are equal, a model call may be listed before the call that it continues, or a resumed tool."""
    if run.previous and run.previous.parent is run.parent:
        return [run.previous]
    return [tool for tool in run.resumed if tool.kind == "tool" and not tool.merged_into]


def _closing_words(reply: Message) -> str:
    return reply.text.removeprefix(reply.lead).strip() or reply.text


def _note_first(run: Run, firsts: dict[Run, Run]) -> None:
    agent = run.agent
    while agent and agent not in firsts:
        firsts[agent] = run
        # The call that asked for an agent came before it, whatever the agent's clock says.
        agent = agent.parent.agent if agent.parent and not agent.request else None


def _turn_id(run: Run, what: str) -> str:
    request, tool = run.request, run.tool or run
    # Where the model's span outlives the tool's, an earlier revision knew the call by the tool's span alone.
    has_tool_span = tool.spans and (run.tool or run.kind != "agent")
    if request and not (has_tool_span and tool.end < request.llm.replied_at):
        return f"{request.llm.id}:{what}{request.position}"
    return f"{tool.id}:{what}"


def _own_answer(agent: Run) -> str | None:
    own = (facts for facts in agent.spans if not agent.tool or facts not in agent.tool.spans)
    return next(filter(None, (facts.fields.answer() for facts in own)), None)


def _edited_answer(agent: Run, draft: str) -> str | None:
    """The agent's own answer, if it is prose in other words than its model's, as an output guard's replacement is."""
    # Nearly every agent's output holds the model's answer, which is much quicker to find than the output is to parse.
    if quotes(agent.first(FieldReader.recorded_output) or "", draft):
        return None
    if not (answer := _own_answer(agent)) or is_cut_from(answer, draft) or is_cut_from(draft, answer):
        return None
    return answer if texts_differ(answer, draft) and has_sentence(answer) else None
