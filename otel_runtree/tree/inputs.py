"""Writes the turns for what a model was given: instructions, replayed history, the user's words and prompts."""

from __future__ import annotations

from otel_runtree.dialects.message import Message
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.model.item_parts import Turn, TurnOrigin
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.questions import Questions
from otel_runtree.tree.quotes import Quoted
from otel_runtree.tree.results import relays_results
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run, ancestors
from otel_runtree.tree.search import MAX_CANDIDATES, bounded
from otel_runtree.tree.speakers import Speakers, Verdict, caller_of, gives_a_command
from otel_runtree.tree.turns import Conversation
from otel_runtree.tree.wording import call_text, restates, same_or_quoted

# A template that adds no more than this to the question is a framework's standing directions, and is left out. A longer
# one holds documents or other context, without which the answer cannot be judged.
_LONGEST_HIDDEN_TEMPLATE = 600


class Inputs:
    def __init__(self, tree: Tree, conversation: Conversation, is_complete: bool) -> None:
        self._conversation, self._is_complete = conversation, is_complete
        self._root = tree.root
        self._show, self._drop = tree.decisions.show, tree.decisions.drop
        self.questions = Questions(tree.llms)
        self.speakers = Speakers(tree, conversation, self.questions)
        self._added: set[Run] = set()
        self._waiting_asides = [llm for llm in reversed(tree.llms) if llm.aside_rule]
        self._questions_of_asides: dict[str, Turn] = {}
        self._instructions: dict[tuple[str | None, str], tuple[Turn, Run]] = {}
        self._call_ids = {run.call_id for run in tree.runs if run.call_id}
        self._replayed_calls: dict[str | None, Turn] = {}
        """The replayed actions that have no result yet, by their recorded id or else by the one made up."""

    def add_opening(self, agent: Run, llm: Run | None) -> None:
        """Add what an agent's own span records and its first model call, `llm`, does not."""
        if not (llm and (llm.inputs or llm.instructions)) and (instructions := agent.first(FieldReader.instructions)):
            self._add_instructions(agent, agent, "system", instructions)
        if not (agent.is_delegated or agent.aside_rule) and (task := self.questions.task_outside_messages(agent, llm)):
            turn_id, message = f"{task.run.id}:task", Message("user", task.text)
            verdict = self.speakers.judge(llm or agent, message, task.text, is_recorded=True)
            if isinstance(verdict, Rule):
                self._drop(verdict, task.run, task.text)
            elif verdict.author != "user" and not verdict.quoted.rest().strip():
                self._drop(Rule.RETOLD_TURNS, task.run, task.text)
            else:
                self._show(self._add_verdict(turn_id, agent, agent, verdict, task.run.start), task.run, task.text)

    def add(self, llm: Run, at_ns: int | None = None) -> None:
        if llm in self._added:
            return
        self._added.add(llm)
        agent, at_ns = llm.agent or llm, at_ns or llm.start
        if llm.replayed_count and llm.aside_rule:
            self._add_history(agent, llm)
        self._add_questions_of_asides(llm, at_ns)
        for position, text in enumerate(llm.instructions):
            self._add_instructions(agent, llm, f"system{position}", text, at_ns)
        if llm.replayed_count and not llm.aside_rule:
            self._add_history(agent, llm)
        for position, result in enumerate(llm.unpaired_results):
            self._add_unpaired_result(llm, position, result)
        for position, message in enumerate(llm.new_messages[llm.replayed_count :]):
            if message.role == "system":
                self._add_instructions(agent, llm, f"note{position}", message, at_ns)
            elif message.role == "user":
                self._add_message(f"{llm.id}:user{position}", agent, llm, message, at_ns)
            elif any(_first_line(message) == _first_line(summary) for summary in llm.inserted):
                # A framework may pack the history into several messages under one heading.
                self._add_summary(f"{llm.id}:opening{position}", agent, llm, message)
            else:
                turn = self._conversation.add(f"{llm.id}:opening{position}", llm, "thought", message.text, llm.start)
                self._show(turn, llm, message)
        for position, message in enumerate(llm.inserted):
            if message.role == "assistant":
                self._add_summary(f"{llm.id}:summary{position}", agent, llm, message)

    def _add_questions_of_asides(self, llm: Run, at_ns: int) -> None:
        """A guard that started before this call has the question as its new message, wherever it is shown."""
        while self._waiting_asides and (llm.aside_rule or llm.inputs) and self._waiting_asides[-1].start <= llm.start:
            aside = self._waiting_asides.pop()
            if aside is llm or not aside.replayed_count:
                self._add_question_of_aside(aside, at_ns)

    def _add_question_of_aside(self, aside: Run, at_ns: int) -> None:
        """A router or a guard hears the user first. The user's turn is no aside, and stands before the aside's."""
        if aside.aside_rule is Rule.MODEL_IN_A_TOOL:
            return
        owner = next((run for run in ancestors(aside) if run.kind == "agent" and not run.aside_rule), self._root)
        for position, message in enumerate(aside.new_messages[aside.replayed_count :]):
            if message.role == "user" and (text := self.speakers.question_in(aside, message.text)):
                self._add_question(f"{aside.id}:user{position}", owner, aside, text, at_ns)
        # The question may be in the aside's instructions, or be new only to a call that started a little earlier.
        if following := self.speakers.next_in_dialogue(aside):
            given = [*aside.instructions, *(message.text for message in aside.inputs[-1:])]
            for position, message in enumerate(following.new_messages[following.replayed_count :]):
                is_plain = message in following.inputs[-1:] and not self.speakers.quotes.find(message.text).quotes
                if message.role == "user" and is_plain and any(restates(text, message.text) for text in given):
                    self._add_question(f"{following.id}:user{position}", owner, following, message.text, at_ns)

    def _add_question(self, turn_id: str, owner: Run, llm: Run, text: str, at_ns: int) -> None:
        if self.speakers.may_be_asked(text) and not isinstance(asked := self.questions.as_asked(llm, text), Rule):
            verdict = Verdict("user", Quoted(asked.text, ()))
            self._questions_of_asides[turn_id] = self._add_verdict(turn_id, owner, llm, verdict, at_ns)
            self._conversation.last_answer.clear()

    def _add_message(self, turn_id: str, agent: Run, llm: Run, message: Message, at_ns: int) -> None:
        conversation = self._conversation
        if llm.aside_rule is Rule.MODEL_IN_A_TOOL:
            self._drop(Rule.INSIDE_A_CALL, llm, message)
            return
        if relays_results(llm, message.text, conversation.latest_results, conversation.latest_tools):
            self._drop(Rule.RELAYED_RESULT, llm, message)
            return
        is_shown = turn_id in self._questions_of_asides
        if question := self._questions_of_asides.get(turn_id):
            self._show(question, llm, message)
        elif isinstance(asked := self.questions.as_asked(llm, message.text), Rule):
            self._drop(asked, llm, message)
        elif isinstance(verdict := self.speakers.judge(llm, message, *asked), Rule):
            self._drop(verdict, llm, message)
        else:
            if (
                verdict.author in ("prompt", "summary")
                and asked.text != message.text
                and not self._delegator(agent, llm)
            ):
                verdict = verdict._replace(quoted=self.speakers.quotes.find(message.text))
            self._show(turn := self._add_verdict(turn_id, agent, llm, verdict, at_ns), llm, message)
            if turn.origin or asked.text == message.text:
                return
            is_shown = True
        self._add_template(turn_id.replace(":user", ":template") if is_shown else turn_id, agent, llm, message, at_ns)

    def _add_verdict(self, turn_id: str, agent: Run, source: Run, verdict: Verdict, at_ns: int) -> Turn:
        conversation, (author, quoted) = self._conversation, verdict
        if author == "user":
            turn = conversation.add(turn_id, agent, "user", quoted.text, at_ns)
            self.speakers.note_question(turn, source)
            conversation.last_answer.pop(source.agent, None)
        elif author == "command":
            turn = conversation.add(turn_id, agent, "observation", quoted.text, at_ns)
            turn.sent_as = "user"
        elif (caller := self._delegator(agent, source)) and author == "prompt":
            arguments = {"task": quoted.text}
            turn = conversation.add(turn_id, agent, "action", call_text(agent.name, arguments), at_ns, caller)
            turn.tool = turn.addressee = agent.name
            conversation.tasked.add(agent)
            conversation.call_ids[agent] = conversation.describe_call(turn, None, arguments)
        else:
            turn = self._add_prompt(turn_id, agent, source, quoted, at_ns, author)
        return turn

    def _delegator(self, agent: Run, source: Run) -> Run | None:
        """The agent whose code started this one with the prompt."""
        opens = source.previous is None and not (source.replayed_count or source.aside_rule)
        # While spans are missing, one of them may be the call that gave the agent this task.
        is_unexplained = self._is_complete and not (agent.tool is agent or (agent.request and agent.request.is_handoff))
        return caller_of(agent) if opens and is_unexplained and agent not in self._conversation.tasked else None

    def _add_prompt(
        self, turn_id: str, agent: Run, source: Run, quoted: Quoted, at_ns: int, origin: TurnOrigin
    ) -> Turn:
        text, marks = quoted.shortened()
        self.speakers.prompts.add(quoted.text)
        self._conversation.templates.add(quoted.text)
        turn = self._conversation.add(turn_id, source if source.aside_rule else agent, "system", text, at_ns)
        turn.origin, turn.quotes = origin, None if turn.aside else marks or None
        return turn

    def _add_template(self, turn_id: str, agent: Run, llm: Run, message: Message, at_ns: int) -> None:
        """Show what stands around a question that has a turn already, if that is more than standing directions."""
        longest = 0 if llm.aside_rule else _LONGEST_HIDDEN_TEMPLATE
        if len(message.text) > longest and (llm.aside_rule or not agent.is_delegated):
            quoted = self.speakers.quotes.find(message.text)
            rest = quoted.rest().strip()
            if len(rest) > longest and quoted.whole_turns() and (agent.name, rest) not in self._instructions:
                self._instructions[agent.name, rest] = (
                    self._add_prompt(turn_id, agent, llm, quoted, at_ns, "prompt"),
                    llm,
                )
                return
        self._conversation.templates.add(message.text)

    def _add_summary(self, turn_id: str, agent: Run, llm: Run, message: Message) -> Turn:
        turn = self._add_prompt(turn_id, agent, llm, self.speakers.quotes.find(message.text), llm.start, "summary")
        turn.sent_as = "assistant" if message.role == "assistant" else None
        self._show(turn, llm, message)
        return turn

    def _add_unpaired_result(self, llm: Run, position: int, result: Message) -> None:
        if result in llm.new_messages[: llm.replayed_count]:
            return
        conversation = self._conversation
        latest = bounded(llm, reversed(conversation.latest_results))
        answers = [turn.text for turn in conversation.last_answer.values()][-MAX_CANDIDATES:]
        if (
            result.text in conversation.all_results
            or result.text in answers
            or any(same_or_quoted(result.text, shown) for shown in latest)
        ):
            self._drop(Rule.UNPAIRED_RESULT if result.text else Rule.EMPTY, llm, result)
            return
        step_type = "error" if result.failed else "observation"
        turn = conversation.add(f"{llm.id}:unpaired{position}", llm, step_type, result.text, llm.start)
        turn.tool = result.tool_name
        conversation.all_results.add(result.text)
        self._show(turn, llm, result)
        if not gives_a_command(llm.previous):
            llm.warn(
                "unpaired_result", "This call was given a result that fits no recorded call. It is shown without one."
            )

    def _add_instructions(
        self, agent: Run, source: Run, label: str, given: Message | str, at_ns: int | None = None
    ) -> None:
        text = given if isinstance(given, str) else given.text
        key, turn_id = (agent.name, text), f"{source.id}:{label}"
        if key not in self._instructions:
            # Instructions may hold a summary or a transcript. Results stay, as documents that the answer rests on do.
            quoted = self.speakers.quotes.find(text) if self._may_quote(text) else Quoted(text, ())
            shown, marks = quoted.shortened(lambda turn: turn.step_type in ("user", "answer"))
            owner = source if source.aside_rule else agent
            turn = self._conversation.add(turn_id, owner, "system", shown if marks else text, at_ns or source.start)
            turn.quotes = None if turn.aside else marks or None
            self._instructions[key] = turn, source
            self._show(turn, source, given)
            return
        self._drop(Rule.SAME_INSTRUCTIONS, source, given)
        turn, first_source = self._instructions[key]
        if source.end < first_source.end:
            # The id must come from the call that ended first, because an earlier revision knew no other.
            turn.turn_id, self._instructions[key] = turn_id, (turn, source)

    def _may_quote(self, instructions: str) -> bool:
        """Most instructions quote nothing, which a look at the last few turns tells without indexing them all."""
        recent = (turn for turn in self._conversation.turns[-MAX_CANDIDATES:] if turn.step_type in ("user", "answer"))
        return any(turn.aside or turn.text.partition("\n")[0] in instructions for turn in recent)

    def _add_history(self, agent: Run, llm: Run) -> None:
        for position, message in enumerate(llm.new_messages[: llm.replayed_count]):
            turn_id = f"{llm.id}:context{position}"
            if position == 0 and message.text and not message.calls and self.speakers.opens_with_a_summary(llm):
                turn = self._add_summary(f"{turn_id}.{int(message.role == 'assistant')}", agent, llm, message)
                turn.context = not (turn.quotes or self.speakers.question)
            else:
                self._add_replayed(agent, llm, turn_id, message)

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
                refused = llm.refused.get(calls[0].id if step_type == "action" else message.call_id)
                step_type = "error" if refused and message.role == "tool" else step_type
                turn = self._conversation.add(f"{turn_id}.{position}", refused or agent, step_type, text, 0)
                turn.context, turn.aside, turn.tool = not refused, False, tool or (refused and refused.name) or None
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


def _first_line(message: Message) -> str:
    return message.text.partition("\n")[0]
