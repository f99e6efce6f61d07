"""Separates what is new in each model call's input from the history that it replays.

An agent's loop sends the whole conversation every time:

    call 1    user: Weather?                                            reply: look(city="Oslo")
    call 2    user: Weather? | assistant: look(...) | tool: Rain        reply: It rains.
    call 3    ... | tool: Rain | assistant: It rains. | user: Thanks    reply: Welcome.

Each input is split after its last assistant message, which names the call that it continues: its speaker. The tail,
after the split, is new unless another call has already brought it: `Rain` becomes the result of call 1's request, and
`Thanks` a user turn. The head is new only where nobody in this trace has said it, as in a chat that began in an earlier
trace. Replayed history may be lossy, windowed or compacted, so nothing here relies on an exact prefix.
"""

from __future__ import annotations

import re
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, groupby

from otel_runtree.dialects.habits import may_hand_over
from otel_runtree.dialects.message import CUT_MARK, Message, are_chunks, joined
from otel_runtree.dialects.payload import decoded
from otel_runtree.tree.decisions import Decisions, contents_of
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Request, Run
from otel_runtree.tree.search import bounded, unexpired
from otel_runtree.tree.wording import has_sentence, is_distinctive, main_argument, match_keys, quotes, same_or_quoted

# Room for a label such as `\nAssistant: ` between a prompt and the reply that was appended to it.
_LONGEST_SPEAKER_LABEL = 20
_ID = re.compile(r"""['"]([\w-]{8,})['"]""")
_LENGTH_WITH_AN_ID = 100


def separate_history(tree: Tree) -> None:
    """Set each model call's `previous`, `new_messages` and `requests`, and each request's `result`."""
    # Calls that nothing ever runs or answers, as in a batch of extractions, delegate to nobody.
    is_answered = any(run.inputs and run.inputs[-1].role == "tool" for run in tree.runs)
    history = _History(
        tree.decisions, may_delegate=is_answered or any(run.parent for run in tree.of_kind("tool", "agent"))
    )
    for llm in tree.llms:
        if llm.inputs:
            history.read(llm)
        history.remember(llm)


class _History:
    def __init__(self, decisions: Decisions, *, may_delegate: bool) -> None:
        self._drop, self._may_delegate = decisions.drop, may_delegate
        self._speakers: dict[Hashable, Run] = {}
        """The last model call to give a reply, by the reply's match key, alone and with where it was given."""
        self._order: dict[Run, int] = {}
        self._heard_by: dict[str, Run] = {}
        """The last model call to bring each text."""
        self._sorted_texts: list[str] | None = None
        """The same texts in order, once a cut text has to be found among them."""
        self._next_messages: dict[tuple[Hashable, str], int] = {}
        """A trie of the messages that followed each reply."""
        self._requests: dict[str, Request] = {}
        self._given_results: set[str] = set()
        self._first_readers: dict[tuple[Run, str], Run] = {}
        """The first model call to bring each result that fits no request, by the call that it follows and its text."""
        self._unindexed: list[Request] = []
        self._by_task: dict[str, list[Request]] = {}
        self._with_long_tasks: list[tuple[Request, str]] = []
        self._last_in: dict[Run | None, Run] = {}

    def remember(self, llm: Run) -> None:
        self._last_in[llm.enclosing_run], self._order[llm] = llm, len(self._order)
        if llm.reply:
            self._remember_reply(llm, llm.reply)
        if llm.hosted_results:
            self._pair(llm.hosted_results, llm, llm)

    def _remember_reply(self, llm: Run, reply: Message) -> None:
        speakers, outer, heard = self._speakers, llm.enclosing_run, _message_before(llm.inputs, len(llm.inputs))
        for key in match_keys(reply):
            speakers[key] = speakers[key, outer] = speakers[key, heard] = speakers[key, outer, heard] = llm
        if reply.calls and not llm.requests:
            llm.requests = [Request(call, llm, at, decoded(call.arguments)) for at, call in enumerate(reply.calls)]
            for request in llm.requests:
                request.read_by = llm if request.call.is_completed else None
                if request.call.id:
                    self._requests[request.call.id] = request
            self._unindexed += llm.requests

    def read(self, llm: Run) -> None:
        inputs, last = llm.inputs, self._last_in.get(llm.enclosing_run)
        if llm.stated("messages_are_new"):
            llm.previous = last
            llm.new_messages = [message for message in inputs if message.role != "tool"]
            self._pair([message for message in inputs if message.role == "tool"], llm.previous, llm)
            return
        split, speaker = self._split(llm)
        head, tail = inputs[:split], inputs[split:]
        results = [message for message in tail if message.role == "tool"]
        if results and not speaker:
            asked = self._requests.get(results[0].call_id or "")
            speaker = asked.llm if asked else None if head else last
        if results and not head:
            # The reply was left out of the replay, so its results mark its place.
            split = inputs.index(results[0])
            head, tail = inputs[:split], inputs[split:]
        elif not head and last and (rest := _added_to_prompt(last, llm)) is not None:
            self._drop(Rule.GROWN_PROMPT, llm, *inputs)
            speaker, tail = last, [Message("user", rest)]
        # Whatever the steps below make of these messages overrides this.
        self._drop(Rule.REPLAYED_HISTORY, llm, *head, *results)
        if results or (speaker and speaker.requests):
            self._pair(_all_results(llm, speaker, results), speaker, llm, has_start=bool(head))
        llm.previous = speaker
        new_messages = self._new_in_head(llm, head, speaker) if head else []
        if head and not speaker:
            new_messages += [result for result in results if result.call_id not in self._requests]
        if new_messages and self._holds_unrecorded_reply(head, new_messages):
            llm.warn(
                "missing_reply",
                "This call's history holds a reply that no span of the trace made, so a model call is missing, and its "
                "tokens with it. The reply is shown as replayed. Check that every client is instrumented.",
            )
        llm.replayed_count = _count_before_last_user_messages(new_messages) if speaker else len(new_messages)
        if len(results) < len(tail):
            anchor = speaker or (head[-1].text if head else None)
            new_messages += self._new_in_tail(llm, [message for message in tail if message.role != "tool"], anchor)
        # Another call may be given a retelling under the user's role, where only its words show it to be a replay.
        is_retelling = speaker and head and self._is_retelling(head, speaker)
        for message in new_messages:
            self._note_heard(message, llm)
        for message in (*head, *results) if is_retelling else ():
            if not self._was_said(message):
                self._note_heard(message, llm)
        llm.new_messages = new_messages

    def _note_heard(self, message: Message, llm: Run) -> None:
        for key in match_keys(message):
            if self._sorted_texts is not None and key not in self._heard_by:
                insort(self._sorted_texts, key)
            self._heard_by[key] = llm

    def _is_retelling(self, head: Sequence[Message], speaker: Run) -> bool:
        """True if the head is the speaker's input and reply, and ends in words that the framework added to them."""
        known = len(speaker.inputs)
        return 0 < known < len(head) - 1 and not self._was_said(head[-1]) and head[:known] == speaker.inputs

    def _holds_unrecorded_reply(self, head: Sequence[Message], new_messages: Sequence[Message]) -> bool:
        """A conversation that began in an earlier trace is unknown from its start, and lacks no span of this one."""
        opening = head[0]
        began_here = opening.role == "user" and opening.text in self._heard_by and opening not in new_messages[:1]
        # A framework may itself write the call that hands the conversation back.
        replies = [message for message in new_messages if message.role == "assistant"]
        return began_here and not all(any(may_hand_over(call.name) for call in reply.calls) for reply in replies)

    def _split(self, llm: Run) -> tuple[int, Run | None]:
        """Where the input's last assistant message ends, and the model call that said it."""
        inputs = llm.inputs
        for at in range(len(inputs) - 1, -1, -1):
            if inputs[at].role == "assistant":
                speaker = self._speaker_of(llm, at) or self._speaker_by_position(llm, at)
                speaker = speaker or self._speaker_by_question(llm, at)
                # An unknown message at the very end is a prefill: the start of a reply, written by the application.
                if speaker or at < len(inputs) - 1:
                    if speaker:
                        self._fill_in(speaker, inputs, at)
                    return at + 1, speaker
        return 0, None

    def _speaker_of(self, llm: Run, at: int) -> Run | None:
        """Of several calls that gave this reply, prefer one in the same agent, and then one given the same input."""
        get, outer, heard = self._speakers.get, llm.enclosing_run, _message_before(llm.inputs, at)
        keys = match_keys(llm.inputs[at])
        if (first_piece := _first_piece(llm.inputs, at)) < at:
            keys.append(joined(llm.inputs[first_piece : at + 1]).text)
        # A loop that retells its calls in prose still gives their ids.
        if text := llm.inputs[at].text:
            keys += [f"\0{word}" for word in _ID.findall(text, 0, _LENGTH_WITH_AN_ID)]
        for key in keys:
            if speaker := get((key, outer, heard)) or get((key, outer)) or get((key, heard)) or get(key):
                return speaker
        return None

    def _speaker_by_position(self, llm: Run, at: int) -> Run | None:
        """A replay that lost or gained words is still the reply to the input that stands before it."""
        last = self._last_in.get(llm.enclosing_run)
        if not last or last.status == "error":
            return None
        message, before = llm.inputs[at], last.inputs
        if last.reply and last.reply.text and message.text and same_or_quoted(last.reply.text, message.text):
            return last
        if last.previous and _is_same_history(before, llm.inputs, at):
            return last.previous
        first_piece = _start_of_reply(llm.inputs, at, before)
        if not (before and first_piece):
            return None
        return last if same_or_quoted(before[-1].text or "-", llm.inputs[first_piece - 1].text or "-") else None

    def _speaker_by_question(self, llm: Run, at: int) -> Run | None:
        """A chat memory may keep all that an earlier run said to a question as one reply, which ends in its answer."""
        asked = self._heard_by.get(llm.inputs[at - 1].text) if at else None
        last = self._last_in.get(asked.enclosing_run) if asked else None
        answer = last.reply.text if last and last.reply else ""
        return last if answer and llm.inputs[at].text.endswith(answer) else None

    def _fill_in(self, speaker: Run, inputs: Sequence[Message], at: int) -> None:
        """The replay may hold what the call's own span lost."""
        reply, replay = speaker.reply, inputs[at]
        if reply and not reply.unparsed and (reply.calls or not replay.calls) and (reply.text or not replay.text):
            return
        replay = joined(inputs[_start_of_reply(inputs, at, speaker.inputs) : at + 1])
        if reply and not reply.unparsed:
            # Beside known calls, a replay's text is often only the calls in prose.
            text = reply.text or (replay.text if replay.calls and replay.text not in self._speakers else "")
            replay = Message("assistant", text, reply.reasoning, reply.calls or replay.calls)
        if replay.text or replay.calls:
            self._drop(Rule.TWIN_RECORD, speaker, *contents_of(reply))
            speaker.reply = replay
            self._remember_reply(speaker, replay)

    def _pair(self, results: Sequence[Message], speaker: Run | None, reader: Run, *, has_start: bool = False) -> None:
        """Give results to their calls: by id, else by name, else in order.

        `has_start` is True if the input still has its first message, so that no result before these was cut off.
        """
        asked = speaker.requests if speaker else ()
        by_id = {request.call.id: request for request in asked}
        unpaired = []
        for result in results:
            if result.call_id and (request := by_id.get(result.call_id) or self._requests.get(result.call_id)):
                self._answer(request, result, reader)
            else:
                unpaired.append(result)
        waiting = [request for request in asked if request.result is None]
        if unpaired:
            self._pair_without_ids(unpaired, waiting, speaker, reader, has_start)
        for request in waiting:
            request.read_by = request.read_by or (None if reader is speaker else reader)

    def _pair_without_ids(
        self, unpaired: Sequence[Message], waiting: list[Request], speaker: Run | None, reader: Run, has_start: bool
    ) -> None:
        """Remove from `waiting` each request that one of the results answers."""
        in_order = len(waiting) == len(unpaired) or (has_start and not any(result.call_id for result in unpaired))
        # Where a replay kept only some results of a tool that was called several times, their order tells nothing.
        missing = Counter(request.call.name for request in waiting) - Counter(
            result.tool_name or "" for result in unpaired
        )
        for result in unpaired:
            named = next((request for request in waiting if request.call.name == result.tool_name), None)
            if named and missing[result.tool_name or ""] and not reader.input_is_cut and reader is not speaker:
                reader.unpaired_results = [*reader.unpaired_results, result]
                continue
            if request := named or (waiting[0] if in_order and waiting else None):
                waiting.remove(request)
                self._answer(request, result, reader)
            elif result.text in self._given_results or (
                speaker and self._first_readers.setdefault((speaker, result.text), reader) is not reader
            ):
                self._drop(Rule.REPLAYED_HISTORY, reader, result)
            else:
                reader.unpaired_results = [*reader.unpaired_results, result]

    def _answer(self, request: Request, result: Message, reader: Run) -> None:
        self._drop(Rule.TOOL_RESULT, reader, result)
        if request.result is None:
            request.result, request.read_by = result, reader
            self._given_results.add(result.text)

    def _new_in_head(self, llm: Run, head: Sequence[Message], speaker: Run | None) -> list[Message]:
        before = speaker.inputs if speaker else ()
        known = len(before) if len(before) <= len(head) and head[: len(before)] == before else 0
        # The last message is the speaker's own, and so may be the pieces just before it.
        end = max(known, _first_piece(head, len(head))) if speaker else len(head)
        new_messages: list[Message] = []
        if speaker and before and not known and self._is_summary(head, speaker):
            llm.inserted = [head[0]]
            self._heard_by[head[0].text] = llm
        replays_unknown_call = False
        for at, message in self._with_chunks_joined(head, known, end) if known < end else ():
            if message.role == "tool":
                if request := self._requests.get(message.call_id or ""):
                    self._answer(request, message, llm)
                elif replays_unknown_call:
                    new_messages.append(message)
            elif self._was_said(message) or _is_loose_copy(message, before[at : at + 1]):
                replays_unknown_call = False
            elif message.role == "assistant" and speaker and not any(call.id for call in message.calls):
                # Within one conversation, an assistant message that nobody said is a lossy copy of one that was.
                self._drop(Rule.LOSSY_REPLAY, llm, message)
            else:
                if speaker and message.role != "system":
                    # A user's message is no insertion if a reply that has no span follows it.
                    llm.inserted = [*llm.inserted, message] if message.role == "user" else []
                new_messages.append(message)
                replays_unknown_call = bool(message.calls) or (replays_unknown_call and message.role == "assistant")
        return new_messages

    def _is_summary(self, head: Sequence[Message], speaker: Run) -> bool:
        """True if words in the assistant's role, which no model said, stand where the conversation's start stood."""
        first = head[0]
        if first.role != "assistant" or first.calls or len(head) < 2 or speaker.inputs[0] in head:
            return False
        said = speaker.reply.text if speaker.reply else ""
        return has_sentence(first.text) and not (self._was_said(first) or same_or_quoted(first.text, said))

    def _with_chunks_joined(self, head: Sequence[Message], start: int, end: int) -> Iterator[tuple[int, Message]]:
        """The messages with their places. A streamed reply may be replayed as one assistant message for each chunk."""
        for role, group in groupby(range(start, end), lambda at: head[at].role):
            places = list(group)
            pieces = [head[at] for at in places]
            whole = joined(pieces) if role == "assistant" and len(pieces) > 1 else None
            if whole and (whole.text in self._speakers or whole.text in self._heard_by or self._are_new_chunks(pieces)):
                yield places[0], whole
            else:
                yield from zip(places, pieces, strict=True)

    def _are_new_chunks(self, pieces: Sequence[Message]) -> bool:
        texts = [piece.verbatim or piece.text for piece in pieces if piece.verbatim or piece.text]
        return (len(texts) < 2 or are_chunks(texts)) and not any(
            piece.text and self._was_said(piece) for piece in pieces
        )

    def _was_said(self, message: Message) -> bool:
        keys = match_keys(message)
        if not keys or any(key in self._heard_by or key in self._speakers for key in keys):
            return True
        return self._is_cut_copy(message.text)

    def _is_cut_copy(self, text: str) -> bool:
        beginning = text.removesuffix(CUT_MARK)
        if beginning is text:
            return False
        if self._sorted_texts is None:
            self._sorted_texts = sorted(self._heard_by)
        at = bisect_left(self._sorted_texts, beginning)
        return any(said.startswith(beginning) for said in self._sorted_texts[at : at + 1])

    def _new_in_tail(self, llm: Run, tail: Sequence[Message], anchor: Hashable) -> list[Message]:
        new_messages: list[Message] = []
        node = anchor
        for at, message in enumerate(tail):
            text = message.text
            followed = (node, text) in self._next_messages
            node = self._next_messages.setdefault((node, text), len(self._next_messages))
            earlier = self._heard_by.get(text)
            if anchor is not None:
                is_new = not followed
            elif earlier:
                # With no reply to go by, a repeat is new only as the last of several, or as a fresh question.
                is_fresh = not (followed or new_messages) if at else _asks_again(earlier, llm)
                is_new = at == len(tail) - 1 and is_fresh
            else:
                is_new = True
            if not (is_new and text) or self._is_cut_copy(text):
                self._drop(Rule.REPLAYED_HISTORY if text else Rule.EMPTY, llm, message)
            elif self._is_passed_on(text, llm):
                self._drop(Rule.PASSED_ON_ANSWER, llm, message)
            else:
                new_messages.append(message)
        if anchor is None:
            llm.opened_by = self._request_quoted(llm, tail)
        return new_messages

    def _is_passed_on(self, text: str, llm: Run) -> bool:
        """True if the text is one agent's answer, given to the next as if by a user."""
        if not (speaker := self._speakers.get(text)):
            return False
        if llm.previous:
            return self._order[speaker] > self._order[llm.previous]
        return is_distinctive(text) or _enclosing_name(speaker) != _enclosing_name(llm)

    def _request_quoted(self, llm: Run, tail: Sequence[Message]) -> Request | None:
        """The unanswered call whose main argument opens this conversation, as a delegation's task does."""
        opening = next((message.text for message in reversed(tail) if message.role == "user"), "")
        # Most requests are answered before another conversation opens, and are never indexed.
        for request in self._unindexed:
            if not request.result and (task := main_argument(request.arguments)):
                self._by_task.setdefault(task, []).append(request)
                self._with_long_tasks += [(request, task)] if self._may_delegate and is_distinctive(task) else []
        self._unindexed = []
        if not self._by_task:
            return None

        def is_over(request: Request) -> bool:
            outer = request.llm.enclosing_run
            return bool(request.result or request.opened_a_conversation or (outer and outer.end < llm.start))

        exact = bounded(llm, unexpired(self._by_task.get(opening, []), is_over))
        still_open = bounded(llm, unexpired(self._with_long_tasks, lambda pair: is_over(pair[0])))
        for request in chain(exact, (request for request, task in still_open if quotes(opening, task))):
            caller = request.llm
            if caller.enclosing_run is not llm.enclosing_run or caller.inputs[:1] != llm.inputs[:1]:
                request.opened_a_conversation = True
                return request
        return None


def _count_before_last_user_messages(messages: Sequence[Message]) -> int:
    """How many messages are left without the user's messages that end the list."""
    count = len(messages)
    while count and messages[count - 1].role == "user":
        count -= 1
    return count


def _enclosing_name(llm: Run) -> str | None:
    return llm.enclosing_run.name if llm.enclosing_run else None


def _message_before(inputs: Sequence[Message], at: int) -> Hashable:
    return (inputs[at - 1].text, inputs[at - 1].call_id) if at else ()


def _first_piece(inputs: Sequence[Message], end: int) -> int:
    """Where the assistant messages just before `end` start. One reply may be replayed as several."""
    while end and inputs[end - 1].role == "assistant":
        end -= 1
    return end


def _start_of_reply(inputs: Sequence[Message], at: int, before: Sequence[Message]) -> int:
    """Where the reply to `before` starts, given a piece of it. That input may itself end in assistant messages."""
    first_piece, known = _first_piece(inputs, at), len(before)
    return known if first_piece < known <= at and inputs[:known] == before else first_piece


def _is_same_history(before: Sequence[Message], inputs: Sequence[Message], at: int) -> bool:
    """True if two inputs are alike up to the last assistant message of both, so that they continue the same call."""
    return before[: at + 1] == inputs[: at + 1] and not any(message.role == "assistant" for message in before[at + 1 :])


def _asks_again(earlier: Run, llm: Run) -> bool:
    """Whether the same words, sent with no history, are a new question and not one more look at the old one."""
    if earlier.span.trace_id != llm.span.trace_id:
        return True
    is_retry = earlier.status == "error" or earlier.end > llm.start
    if is_retry or llm.input_is_cut or earlier.instructions != llm.instructions:
        return False
    if earlier.enclosing_run is not llm.enclosing_run:
        return _enclosing_name(earlier) == _enclosing_name(llm)
    same_place = earlier.parent and llm.parent and earlier.parent.name == llm.parent.name
    return bool(same_place and earlier.reply and not earlier.reply.calls)


def _is_loose_copy(message: Message, earlier: Sequence[Message]) -> bool:
    return any(message.role == original.role and same_or_quoted(message.text, original.text) for original in earlier)


def _all_results(llm: Run, speaker: Run | None, last_results: list[Message]) -> list[Message]:
    """Some loops replay parallel calls one by one, each with its result."""
    if not speaker or len(last_results) >= len(speaker.requests):
        return last_results
    known = len(speaker.inputs)
    if not known or llm.inputs[:known] != speaker.inputs:
        return last_results
    return [message for message in llm.inputs[known:] if message.role == "tool"]


def _added_to_prompt(last: Run, llm: Run) -> str | None:
    """A loop without messages grows one prompt: the last one, its reply, and then what is new."""
    if not (last.inputs and last.reply and last.reply.text and len(last.inputs) == len(llm.inputs)):
        return None
    before, prompt = last.inputs[-1].text, llm.inputs[-1].text
    if not before or not prompt.startswith(before):
        return None
    label, reply, rest = prompt[len(before) :].partition(last.reply.text)
    return rest.strip() if reply and rest[:1] in "\r\n" and len(label) <= _LONGEST_SPEAKER_LABEL else None
