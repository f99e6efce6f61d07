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
from collections.abc import Callable
from typing import Any

from otel_runtree.dialects.message import Message
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.values import as_json
from otel_runtree.model.item_parts import Turn
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.questions import Questions
from otel_runtree.tree.results import mentions, relays_results, repeats_turn, result_of, shown_result
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run
from otel_runtree.tree.search import bounded
from otel_runtree.tree.turns import Conversation, make_thought
from otel_runtree.tree.wording import (
    argument_values,
    call_text,
    is_dump,
    quotes,
    restates,
    same_or_quoted,
)

_SAID_BY_AGENTS = ("thought", "answer")
_ANSWER_KEYS = {"answer", "response", "output", "result"}
# An application goes on at once after an answer, while a person needs at least this long to read it and to write.
_QUICKEST_USER_NS = 2 * 10**9


def narrate(tree: Tree, *, is_complete: bool) -> Conversation:
    return _Narrator(tree, is_complete).narrate()


class _Narrator:
    def __init__(self, tree: Tree, is_complete: bool) -> None:
        self._tree, self._is_complete = tree, is_complete
        self._show, self._drop = tree.decisions.show, tree.decisions.drop
        self._conversation = Conversation()
        self._questions = Questions(tree.llms)
        self._todo: list[tuple[Callable[[Run], None], Run]] = []
        self._entered: set[Run] = set()
        self._inputs_added: set[Run] = set()
        self._instructions: dict[tuple[str | None, str], tuple[Turn, Run]] = {}
        self._last_answer: dict[Run | None, Turn] = {}
        self._first_turn: dict[Run, int] = {}
        self._results: list[str] = []
        """The results since the last model call."""
        self._result_tools: set[str] = set()
        self._all_results = {""}
        self._first_search: dict[Run, Run] = {}
        self._first_llm: dict[Run, Run] = {}
        self._llms_of: dict[Run | None, list[Run]] = {}
        for run in tree.of_kind("llm", "retriever"):
            # An attempt that failed with no messages says nothing of what the agent was asked.
            if run.kind == "retriever" or run.inputs or run.status != "error":
                _note_first(run, self._first_llm if run.kind == "llm" else self._first_search)
            if run.kind == "llm" and run.inputs:
                self._llms_of.setdefault(run.agent, []).append(run)
        self._asked_agents: set[str] = set()
        """The names of the agents that a user has spoken to."""
        self._call_ids = {run.call_id for run in tree.runs if run.call_id}
        self._shown_call_ids: dict[Run, str] = {}
        self._replayed_calls: dict[str | None, Turn] = {}
        """The replayed actions that have no result yet, by their recorded id or else by the one made up."""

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
        if run in self._entered:
            return
        kind, todo = run.kind, self._todo
        # Where their times are equal, a call may be listed before the one that it continues.
        if run.previous and run.previous not in self._entered and run.previous.parent is run.parent:
            todo += [(self._enter, run), (self._enter, run.previous)]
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
            self._add_input(run)
            self._add_reply(run)
        elif kind != "chain" and kind != "embedding":
            if (kind != "agent" or run.is_delegated) and not (run.request and run.request.is_handoff):
                self._add_action(run)
            self._first_turn[run] = len(self._conversation.turns)
            if kind == "agent":
                self._add_opening(run)

    def _add_opening(self, agent: Run) -> None:
        """The question comes first, also when a search or a tool ran before the first model call."""
        llm, questions = self._first_llm.get(agent), self._questions
        if not (llm and (llm.inputs or llm.instructions)) and (instructions := agent.first(FieldReader.instructions)):
            self._add_instructions(agent, agent, "system", instructions)
        if not agent.is_delegated and (task := questions.task_outside_messages(agent, llm)):
            turn = self._add_prompt(f"{task.run.id}:task", agent, agent, task.text, task.run.start)
            self._show(turn, task.run, task.text)
        if llm and llm.agent is agent and not agent.is_delegated:
            if (retriever := self._first_search.get(agent)) and retriever.start <= llm.start:
                questions.add_query(agent, retriever)
            if llm.replayed_count or questions.is_asked_in(llm):
                self._add_input(llm, agent.start)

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
        self._add_input(llm, call.start)

    def _add_input_of_retry(self, failed: Run) -> None:
        """An attempt that failed with no messages was asked what the next call beside it records."""
        llms = self._llms_of.get(failed.agent, [])
        at = bisect_left(llms, failed.end, key=lambda llm: llm.start)
        if at < len(llms) and llms[at].parent is failed.parent and llms[at].model == failed.model:
            retry = llms[at]
            if not retry.previous or retry.previous in self._entered:
                self._add_input(retry, failed.start)

    def _add_input(self, llm: Run, at_ns: int | None = None) -> None:
        if llm in self._inputs_added:
            return
        self._inputs_added.add(llm)
        agent = llm.agent or llm
        for position, text in enumerate(llm.instructions):
            self._add_instructions(agent, llm, f"system{position}", text, at_ns)
        for position, message in enumerate(llm.new_messages[: llm.replayed_count]):
            self._add_replayed(agent, llm, f"{llm.id}:context{position}", message)
        for position, result in enumerate(llm.unpaired_results):
            self._add_unpaired_result(llm, position, result)
        for position, message in enumerate(llm.new_messages[llm.replayed_count :]):
            if message.role == "system":
                self._add_instructions(agent, llm, f"note{position}", message, at_ns)
            elif message.role == "assistant":
                turn = self._conversation.add(f"{llm.id}:opening{position}", llm, "thought", message.text, llm.start)
                self._show(turn, llm, message)
            elif relays_results(llm, message.text, self._results, self._result_tools):
                self._drop(Rule.RELAYED_RESULT, llm, message)
            elif isinstance(asked := self._questions.as_asked(llm, message.text), Rule) or not asked:
                self._drop(asked or Rule.EMPTY, llm, message)
            else:
                self._show(
                    self._add_prompt(f"{llm.id}:user{position}", agent, llm, asked, at_ns or llm.start), llm, message
                )
                self._last_answer.pop(llm.agent, None)

    def _add_prompt(self, turn_id: str, agent: Run, source: Run, text: str, at_ns: int) -> Turn:
        """A user message is the user's, unless the application wrote it for a sub-agent or for a tool's model call."""
        caller = agent.parent.agent if agent.parent else None
        opens = self._asked_agents and source.previous is None and not source.replayed_count
        if opens and source.is_in_call:
            return self._conversation.add(turn_id, agent, "system", text, at_ns)
        is_handed_over = agent.request and agent.request.is_handoff
        # While spans are missing, one of them may be the call that gave the agent this task.
        is_task = opens and self._is_complete and agent.name not in self._asked_agents and not is_handed_over
        if is_task and caller and not self._follows_a_wait(agent, text):
            turn = self._conversation.add(
                turn_id, agent, "action", call_text(agent.name, {"task": text}), at_ns, caller
            )
            turn.tool = turn.addressee = agent.name
            self._shown_call_ids[agent] = self._conversation.describe_call(turn, None, {"task": text})
            return turn
        self._asked_agents.add(agent.name)
        return self._conversation.add(turn_id, agent, "user", text, at_ns)

    def _follows_a_wait(self, agent: Run, text: str) -> bool:
        """True if the run stood still after an answer, as it does until a user's next message is routed to an agent."""
        said = zip(reversed(self._conversation.turns), reversed(self._conversation.runs), strict=True)
        turn, run = next(pair for pair in said if pair[0].step_type != "system")
        if turn.step_type != "answer" or agent.start - run.end < _QUICKEST_USER_NS or restates(text, turn.text):
            return False
        siblings = bounded(agent, reversed(agent.parent.children)) if agent.parent else ()
        return not any(run.end <= other.start < agent.start < other.end + _QUICKEST_USER_NS for other in siblings)

    def _add_unpaired_result(self, llm: Run, position: int, result: Message) -> None:
        if result in llm.new_messages[: llm.replayed_count]:
            return
        latest = bounded(llm, reversed(self._results))
        if result.text in self._all_results or any(same_or_quoted(result.text, shown) for shown in latest):
            self._drop(Rule.UNPAIRED_RESULT if result.text else Rule.EMPTY, llm, result)
            return
        step_type = "error" if result.failed else "observation"
        turn = self._conversation.add(f"{llm.id}:unpaired{position}", llm, step_type, result.text, llm.start)
        turn.tool = result.tool_name
        self._all_results.add(result.text)
        self._show(turn, llm, result)
        llm.warn("unpaired_result", "This call was given a result that fits no recorded call. It is shown without one.")

    def _add_instructions(
        self, agent: Run, source: Run, label: str, given: Message | str, at_ns: int | None = None
    ) -> None:
        text = given if isinstance(given, str) else given.text
        key, turn_id = (agent.name, text), f"{source.id}:{label}"
        if key not in self._instructions:
            turn = self._conversation.add(turn_id, agent, "system", text, at_ns or source.start)
            self._instructions[key] = turn, source
            self._show(turn, source, given)
            return
        self._drop(Rule.SAME_INSTRUCTIONS, source, given)
        turn, first_source = self._instructions[key]
        if source.end < first_source.end:
            # The id must come from the call that ended first, because an earlier revision knew no other.
            turn.turn_id, self._instructions[key] = turn_id, (turn, source)

    def _add_replayed(self, agent: Run, llm: Run, turn_id: str, message: Message) -> None:
        """Add a message from an earlier trace. A call that was resumed in this trace is shown where it ran."""
        self._drop(Rule.RESUMED_CALL if message.calls or message.call_id else Rule.EMPTY, llm, message)
        lines: list[tuple[str, str, str | None]] = []
        calls = [call for call in message.calls if call.id not in self._call_ids]
        if message.role == "tool":
            if message.call_id not in self._call_ids:
                lines.append(("error" if message.failed else "observation", message.text, message.tool_name))
        elif message.role == "assistant":
            lines += [
                ("thought", message.reasoning, None),
                ("thought" if message.calls else "answer", message.text, None),
            ]
            lines += [("action", call_text(call.name, decoded(call.arguments)), call.name) for call in calls]
        else:
            lines.append((message.role, message.text, None))
        for position, (step_type, text, tool) in enumerate(lines):
            if text:
                turn = self._conversation.add(f"{turn_id}.{position}", agent, step_type, text, 0)
                turn.context, turn.tool = True, tool or None
                self._show(turn, llm, message)
                if step_type == "action":
                    call = calls.pop(0)
                    call_id = self._conversation.describe_call(turn, call.id, decoded(call.arguments))
                    self._replayed_calls[call.id or call_id] = turn
                elif message.role == "tool":
                    turn.call_id = self._answered_call(message)

    def _answered_call(self, result: Message) -> str | None:
        """The id of the replayed call that a replayed result answers. Without ids, results come in the calls' order."""
        waiting, key = self._replayed_calls, result.call_id
        if not key:
            key = next((key for key, turn in waiting.items() if result.tool_name in (turn.tool, None, "")), None)
        return waiting.pop(key).call_id if key in waiting else result.call_id or None

    def _add_reply(self, llm: Run) -> None:
        self._results, self._result_tools = [], set()
        reply, todo = llm.reply, self._todo
        if not reply:
            return
        # If the agent calls the model again with no new question, its last words were a thought and not its answer.
        if (earlier := self._last_answer.pop(llm.agent, None)) and not llm.input_is_cut:
            make_thought(earlier)
        if reply.reasoning:
            self._add_said(llm, "reasoning", "thought", reply.reasoning)
        if reply.text and llm.requests and not all(request.read_by is llm for request in llm.requests):
            self._add_said(llm, "text", "thought", reply.text)
        elif reply.text:
            todo.append((self._add_answer, llm))
        for request in reversed(llm.requests):
            if request.run:
                todo.append((self._add_action if request.is_handoff else self._enter, request.run))
            else:
                self._drop(Rule.EMPTY, llm, request.call)

    def _add_answer(self, llm: Run) -> None:
        assert llm.reply
        self._last_answer[llm.agent] = self._add_said(llm, "text", "answer", llm.reply.text)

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
        self._shown_call_ids[run] = self._conversation.describe_call(turn, recorded_id, arguments)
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
        if earlier := self._last_answer.get(run.agent):
            make_thought(earlier)
        self._last_answer[run.agent] = self._conversation.add(_turn_id(run, "call"), speaker, "answer", text, run.start)
        self._show(self._last_answer[run.agent], speaker, call)

    def _leave(self, run: Run) -> None:
        if run.status == "error":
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
        return turns[-1] if len(turns) > self._first_turn[run] else None

    def _add_own_answer(self, agent: Run) -> None:
        """An agent that did not end on a model's answer may have recorded one of its own."""
        last, earlier = self._last_turn_in(agent), self._last_answer.get(agent)
        answer = None if last and last is earlier else _own_answer(agent)
        if not answer or (agent in self._first_llm and is_dump(answer)):
            return
        turns = self._conversation.turns
        within = (turns[at] for at in reversed(range(self._first_turn[agent], len(turns))))
        said = bounded(agent, (turn for turn in within if turn.step_type in _SAID_BY_AGENTS))
        # Words that an agent adds around its own answer are a template, but around another's they are its own.
        if (last and last.text == answer) or any(
            restates(turn.text, answer) or (turn.agent_id == agent.name and restates(answer, turn.text))
            for turn in said
        ):
            self._drop(Rule.REPEATS_INNER_TURN, agent, answer)
            return
        if earlier:
            make_thought(earlier)
        self._show(self._conversation.add(f"{agent.id}:answer", agent, "answer", answer, agent.end), agent, answer)

    def _add_outcome(self, run: Run, step_type: str, text: str) -> None:
        turn = self._conversation.add(_turn_id(run, "result"), run, step_type, text, run.end)
        turn.call_id = self._shown_call_ids.get(run)
        request, result = run.request, result_of(run)
        if run.kind == "tool" or run.kind == "retriever":
            turn.tool = request.call.name or run.name if request else run.name
        self._results.append(text)
        self._result_tools.add(run.name)
        self._all_results.add(text)
        self._drop(Rule.FAILURE_TEXT if step_type == "error" else Rule.TOOL_RESULT, run, run.result)
        reader = request.read_by if request and result is request.result else None
        self._show(turn, run, run.error)
        if step_type != "error" or not run.exception:
            self._show(turn, reader or run, result)

    def _drop_result(self, rule: Rule, run: Run) -> None:
        self._drop(rule, run, run.result, run.error)
        if run.request and run.request.read_by:
            self._drop(rule, run.request.read_by, run.request.result)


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
