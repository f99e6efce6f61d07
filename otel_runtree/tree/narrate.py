"""The tree as a conversation in which everything said or done stands once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from otel_runtree.dialects.message import Message
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.run import Run
from otel_runtree.dialects.values import as_json
from otel_runtree.item import Turn
from otel_runtree.tree.failures import result_of
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.questions import Questions, query_of
from otel_runtree.tree.turns import Script, make_thought
from otel_runtree.tree.wording import argument_values, call_text, is_dump, is_telling, quotes, restates, sets_off

# How much a framework may put around a result that it passes on as a user message, such as "Observation:".
_LONGEST_LABEL = 120
_RECENT_TURNS = 12
_SAID_BY_AGENTS = ("thought", "answer")
_ANSWER_KEYS = {"answer", "response", "output", "result"}


def narrate(tree: Tree) -> Script:
    return _Narrator(tree).tell()


class _Narrator:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._script = Script()
        self._questions = Questions(tree.of_kind("llm"))
        self._todo: list[tuple[Callable[[Run], None], Run]] = []
        self._entered: set[Run] = set()
        self._heard: set[Run] = set()
        self._instructions: dict[tuple[str | None, str], tuple[Turn, Run]] = {}
        self._last_answer: dict[Run | None, Turn] = {}
        self._first_turn: dict[Run, int] = {}
        self._results: list[str] = []
        """Those since the last model call."""
        self._first_call: dict[Run, Run] = {}
        self._first_llm: dict[Run, Run] = {}
        for run in tree.of_kind("llm", "retriever"):
            _note_first(run, self._first_llm if run.kind == "llm" else self._first_call)
        self._call_ids = {run.call_id for run in tree.runs if run.call_id}

    def tell(self) -> Script:
        todo = self._todo
        # Calls that wait on each other in a malformed trace are reached only by the later rounds.
        for run in self._tree.runs:
            if run not in self._entered:
                self._enter(run)
            while todo:
                step, subject = todo.pop()
                step(subject)
        return self._script

    def _enter(self, run: Run) -> None:
        if run in self._entered:
            return
        kind, todo = run.kind, self._todo
        # Where their times are equal, a call may be listed before the one that it continues.
        if run.previous and run.previous not in self._entered and run.previous.parent is run.parent:
            todo += [(self._enter, run), (self._enter, run.previous)]
            return
        self._entered.add(run)
        if run.status == "error" or kind in ("agent", "tool", "retriever"):
            todo.append((self._leave, run))
        # A run that a model asked for is told after that model call, in the order asked.
        for child in reversed(run.children):
            if not child.request or child.request.is_handoff:
                todo.append((self._enter, child))
        if kind == "llm":
            self._hear(run)
            self._reply(run)
        elif kind != "chain" and kind != "embedding":
            if (kind != "agent" or run.is_delegated) and not (run.request and run.request.is_handoff):
                self._act(run)
            self._first_turn[run] = len(self._script.turns)
            if kind == "agent":
                self._open(run)

    def _open(self, agent: Run) -> None:
        """The question comes first, also when a search or a tool ran before the first model call."""
        llm, questions = self._first_llm.get(agent), self._questions
        if not (llm and (llm.inputs or llm.instructions)):
            for instructions in filter(None, (reading.instructions() for reading in agent.readings)):
                self._instruct(agent, agent, "system", instructions)
                break
        if not agent.is_delegated and (task := questions.unheard(agent, llm)):
            self._script.add(f"{task.run.id}:task", agent, "user", task.text, task.run.start)
        if llm and llm.agent is agent and not agent.is_delegated:
            if (retriever := self._first_call.get(agent)) and retriever.start <= llm.start:
                questions.add_query(agent, retriever)
            if llm.context or questions.is_asked_in(llm):
                self._hear(llm, agent.start)

    def _hear(self, llm: Run, at_ns: int | None = None) -> None:
        if llm in self._heard:
            return
        self._heard.add(llm)
        agent = llm.agent or llm
        for position, text in enumerate(llm.instructions):
            self._instruct(agent, llm, f"system{position}", text, at_ns)
        for position, message in enumerate(llm.news[: llm.context]):
            self._recall(agent, f"{llm.id}:context{position}", message)
        for position, message in enumerate(llm.news[llm.context :]):
            if message.role == "system":
                self._instruct(agent, llm, f"note{position}", message.text, at_ns)
            elif message.role == "assistant":
                self._script.add(f"{llm.id}:opening{position}", llm, "thought", message.text, llm.start)
            elif not self._relays_results(llm, message.text) and (asked := self._questions.as_asked(llm, message.text)):
                self._script.add(f"{llm.id}:user{position}", agent, "user", asked, at_ns or llm.start)
                self._last_answer.pop(llm.agent, None)

    def _instruct(self, agent: Run, source: Run, label: str, text: str, at_ns: int | None = None) -> None:
        key, turn_id = (agent.name, text), f"{source.id}:{label}"
        if key not in self._instructions:
            self._instructions[key] = self._script.add(turn_id, agent, "system", text, at_ns or source.start), source
        elif source.end < self._instructions[key][1].end:
            # The id must come from the call that ended first: an earlier revision knew no other.
            turn = self._instructions[key][0]
            turn.turn_id, self._instructions[key] = turn_id, (turn, source)

    def _recall(self, agent: Run, turn_id: str, message: Message) -> None:
        """A message from an earlier trace. A call that was resumed in this one tells itself."""
        lines: list[tuple[str, str, str | None]] = []
        if message.role == "tool":
            if message.call_id not in self._call_ids:
                lines.append(("error" if message.failed else "observation", message.text, message.tool_name))
        elif message.role == "assistant":
            lines += [
                ("thought", message.reasoning, None),
                ("thought" if message.calls else "answer", message.text, None),
            ]
            calls = (call for call in message.calls if call.id not in self._call_ids)
            lines += [("action", call_text(call.name, decoded(call.arguments)), call.name) for call in calls]
        else:
            lines.append((message.role, message.text, None))
        for position, (step_type, text, tool) in enumerate(lines):
            if text:
                turn = self._script.add(f"{turn_id}.{position}", agent, step_type, text, 0)
                turn.context, turn.tool = True, tool or None

    def _relays_results(self, llm: Run, text: str) -> bool:
        """Whether a user message is only the latest results, which a loop without tool messages passes on so."""
        if not self._results or llm.get("messages_are_new"):
            return False
        previous = llm.previous
        if previous and any(request.result for request in previous.requests):
            return False
        if previous:
            relayed = [
                one for one in self._results if restates(text, one) or text.removesuffix(".").endswith(f" {one}")
            ]
        else:
            # With no loop to feed, whatever follows the results may be the user's question.
            relayed = [one for one in self._results if sets_off(text, one)]
            if not text.endswith(tuple(relayed)):
                return False
        return bool(relayed) and len(text) - sum(map(len, relayed)) <= _LONGEST_LABEL * len(relayed)

    def _reply(self, llm: Run) -> None:
        self._results = []
        reply, todo = llm.reply, self._todo
        if not reply:
            return
        # Words that the agent followed with another model call, unasked, did not close anything.
        if (earlier := self._last_answer.pop(llm.agent, None)) and not llm.is_cut:
            make_thought(earlier)
        if reply.reasoning:
            self._script.add(f"{llm.id}:reasoning", llm, "thought", reply.reasoning, llm.end)
        if reply.text and llm.requests and not all(request.reader is llm for request in llm.requests):
            self._script.add(f"{llm.id}:text", llm, "thought", reply.text, llm.end)
        elif reply.text:
            todo.append((self._answer, llm))
        for request in reversed(llm.requests):
            if request.run:
                todo.append((self._act if request.is_handoff else self._enter, request.run))

    def _answer(self, llm: Run) -> None:
        assert llm.reply
        self._last_answer[llm.agent] = self._script.add(f"{llm.id}:text", llm, "answer", llm.reply.text, llm.end)

    def _act(self, run: Run) -> None:
        request, tool = run.request, run.tool or run
        arguments: Any = request.arguments if request else None
        if arguments is None and run.kind == "retriever" and (query := query_of(run)):
            arguments = {"query": query}
        elif arguments is None and not (request and request.is_handoff):
            arguments = tool.recorded_arguments()
        elif request and request.llm.is_cut and request is request.llm.requests[-1] and tool.kind == "tool":
            arguments = tool.recorded_arguments() or arguments
        if run.is_final_answer:
            self._answer_finally(run, arguments)
            return
        name = request.call.name or tool.name if request else tool.name
        caller = request.llm.agent if request else run.parent.agent if run.parent else None
        turn = self._script.add(_turn_id(run, "call"), run, "action", call_text(name, arguments), tool.start, caller)
        turn.tool = name
        if run.kind == "agent":
            turn.addressee = run.name

    def _answer_finally(self, run: Run, arguments: Any) -> None:
        values = argument_values(arguments)
        if not values:
            return
        # Any other name is a field of a structured answer.
        is_bare = len(values) == 1 and (type(arguments) is not dict or arguments.keys() <= _ANSWER_KEYS)
        answer = values[0] if is_bare else arguments
        text = answer if type(answer) is str else as_json(answer)
        speaker = run.request.llm if run.request else run.agent or run
        turns = self._script.turns
        if turns and turns[-1].text == text and self._script.runs[-1] is speaker:
            del turns[-1], self._script.runs[-1]
        if earlier := self._last_answer.get(run.agent):
            make_thought(earlier)
        self._last_answer[run.agent] = self._script.add(_turn_id(run, "call"), speaker, "answer", text, run.start)

    def _leave(self, run: Run) -> None:
        if run.status == "error":
            if run.error and not run.echoes and not (run.wrapper and run.kind == "chain" and run.is_in_call):
                self._outcome(run, "error", run.error)
            elif not run.echoes and run.kind in ("tool", "retriever", "llm"):
                self._outcome(run, "error", "The call failed, with no message recorded.")
            return
        if run.is_final_answer or (run.request and run.request.is_handoff):
            return
        turns = self._script.turns
        within: Sequence[Turn] = turns[max(self._first_turn[run], len(turns) - _RECENT_TURNS) :]
        if run.kind == "agent" and not (within and within[-1] is self._last_answer.get(run)):
            within = self._close(run, within)
        if (text := _result_text(run)) and not _repeats(text, within):
            self._outcome(run, "observation", text)

    def _close(self, agent: Run, within: Sequence[Turn]) -> Sequence[Turn]:
        """An agent that did not end on a model's answer may have recorded one of its own."""
        answer = _own_answer(agent)
        if not answer or (agent in self._first_llm and is_dump(answer)):
            return within
        if within and within[-1].text == answer:
            return within
        for turn in within:
            # What an agent adds to another's answer is its own.
            wraps = turn.agent_id == agent.name and restates(answer, turn.text)
            if turn.step_type in _SAID_BY_AGENTS and (wraps or restates(turn.text, answer)):
                return within
        if earlier := self._last_answer.get(agent):
            make_thought(earlier)
        return [self._script.add(f"{agent.id}:answer", agent, "answer", answer, agent.end)]

    def _outcome(self, run: Run, step_type: str, text: str) -> None:
        turn = self._script.add(_turn_id(run, "result"), run, step_type, text, run.end)
        if run.kind == "tool" or run.kind == "retriever":
            turn.tool = run.request.call.name or run.name if run.request else run.name
        self._results.append(text)


def _note_first(run: Run, firsts: dict[Run, Run]) -> None:
    agent = run.agent
    while agent and agent not in firsts:
        firsts[agent] = run
        agent = agent.parent.agent if agent.parent else None


def _turn_id(run: Run, what: str) -> str:
    request, tool = run.request, run.tool or run
    # Where the model's span outlives the tool's, an earlier revision knew the call by the tool's span alone.
    has_tool_span = tool.readings and (run.tool or run.kind != "agent")
    if request and not (has_tool_span and tool.end < request.llm.replied_at):
        return f"{request.llm.id}:{what}{request.position}"
    return f"{tool.id}:{what}"


def _own_answer(agent: Run) -> str | None:
    own = (reading for reading in agent.readings if not agent.tool or reading not in agent.tool.readings)
    return next(filter(None, (reading.answer() for reading in own)), None)


def _result_text(run: Run) -> str:
    if run.kind == "retriever" and (documents := next(filter(None, (r.documents() for r in run.readings)), None)):
        return "\n\n".join(f"[{number}] {text}" for number, text in enumerate(documents, 1))
    result = result_of(run)
    return result.text if result else ""


def _repeats(result: str, within: Sequence[Turn]) -> bool:
    """Whether a call's result is only the last thing said inside it: an agent's answer, or an inner call's result."""
    if not within:
        return False
    last = within[-1]
    if result == last.text or last.step_type != "answer":
        return result == last.text
    if is_dump(result):
        # A framework's dump of the whole run holds the answer, but a tool's own data may hold an "ok" by chance.
        values = argument_values(decoded(result))
        return quotes(result, last.text) if is_telling(last.text) or len(values) == 1 else quotes(last.text, result)
    return restates(last.text, result) or (
        restates(result, last.text) and len(result) - len(last.text) <= _LONGEST_LABEL
    )
