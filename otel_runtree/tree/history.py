"""Sorts each model call's input into what was said before and what is new.

Replayed history is lossy, windowed or compacted, so nothing here counts on an exact prefix. The input is split at its
last assistant message. What comes after that answers this very message, and is new unless another call has brought
the same answer. What comes before is new only if nobody has said it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Sequence
from itertools import groupby
from operator import attrgetter

from otel_runtree.dialects.message import CUT_MARK, Message, joined
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.run import Request, Run
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.replays import added_to_prompt, all_results, are_out_of_order, is_loose_copy, signs_of
from otel_runtree.tree.wording import alike, is_telling, main_argument, quotes

_RECENT = 8


def sort_out_history(tree: Tree) -> None:
    """Set each model call's `previous`, `news` and `requests`, and each request's `result`."""
    history = _History()
    for _, group in groupby(tree.of_kind("llm"), attrgetter("start", "end")):
        tied = list(group)
        if len(tied) > 1 and are_out_of_order(tied):
            tied.sort(key=lambda llm: len(llm.inputs))
        for llm in tied:
            if llm.inputs:
                history.read(llm)
            history.remember(llm)


class _History:
    def __init__(self) -> None:
        self._speakers: dict[Hashable, list[Run]] = {}
        """Model calls by the signs of their replies, and by those together with their holder."""
        self._order: dict[Run, int] = {}
        self._heard_by: dict[str, Run] = {}
        """The last model call to bring each text."""
        self._sequels: dict[tuple[Hashable, str], int] = {}
        """A trie of the messages that followed each reply."""
        self._requests: dict[str, Request] = {}
        self._unanswered: deque[Request] = deque(maxlen=64)
        self._last_in: dict[Run | None, Run] = {}

    def remember(self, llm: Run) -> None:
        self._last_in[llm.holder], self._order[llm] = llm, len(self._order)
        if llm.reply:
            self._remember_reply(llm, llm.reply)
            self._pair(llm.hosted_results, llm, llm)

    def _remember_reply(self, llm: Run, reply: Message) -> None:
        for sign in signs_of(reply):
            self._speakers.setdefault(sign, []).append(llm)
            self._speakers.setdefault((sign, llm.holder), []).append(llm)
        if not llm.requests:
            llm.requests = [Request(call, llm, at, decoded(call.arguments)) for at, call in enumerate(reply.calls)]
            self._unanswered += llm.requests
            self._requests |= {request.call.id: request for request in llm.requests if request.call.id}

    def read(self, llm: Run) -> None:
        inputs = llm.inputs
        if llm.get("messages_are_new"):
            llm.previous = self._last_in.get(llm.holder)
            llm.news = [message for message in inputs if message.role != "tool"]
            self._pair([message for message in inputs if message.role == "tool"], llm.previous, llm)
            return
        split, speaker = self._split(llm)
        head, tail = inputs[:split], inputs[split:]
        results = [message for message in tail if message.role == "tool"]
        if results and not speaker:
            asked = self._requests.get(results[0].call_id or "")
            speaker = asked.llm if asked else None if head else self._last_in.get(llm.holder)
        if results and not head:
            # The reply was left out of the replay, so its results mark its place.
            split = inputs.index(results[0])
            head, tail = inputs[:split], inputs[split:]
        elif not head and (last := self._last_in.get(llm.holder)) and (rest := added_to_prompt(last, llm)) is not None:
            speaker, tail = last, [Message("user", rest)]
        if results or (speaker and speaker.requests):
            self._pair(all_results(llm, speaker, results), speaker, llm, from_first=bool(head))
        llm.previous = speaker
        news = self._new_in_head(llm, head, speaker) if head else []
        if head and not speaker:
            news += [result for result in results if result.call_id not in self._requests]
        last_unknown = max((at for at, message in enumerate(news) if message.role != "user"), default=-1)
        llm.context = len(news) if not speaker else last_unknown + 1
        if len(results) < len(tail):
            anchor = speaker or (head[-1].text if head else None)
            news += self._new_in_tail(llm, [message for message in tail if message.role != "tool"], anchor)
        for message in news:
            for sign in signs_of(message):
                self._heard_by[sign] = llm
        llm.news = news

    def _split(self, llm: Run) -> tuple[int, Run | None]:
        """Where the input's last assistant message ends, and the model call that said it."""
        inputs = llm.inputs
        for at in range(len(inputs) - 1, -1, -1):
            if inputs[at].role == "assistant":
                speaker = self._speaker_of(llm, at) or self._speaker_by_position(llm, at)
                # An unknown message at the very end is a beginning that the application wrote for the model.
                if speaker or at < len(inputs) - 1:
                    if speaker:
                        self._fill_in(speaker, inputs, at)
                    return at + 1, speaker
        return 0, None

    def _speaker_of(self, llm: Run, at: int) -> Run | None:
        """Of several that gave this reply, the last that gave it to the same input, else the last."""
        for sign in signs_of(llm.inputs[at]):
            if candidates := self._speakers.get((sign, llm.holder)) or self._speakers.get(sign):
                if len(candidates) == 1:
                    return candidates[0]
                recent, before = candidates[: -_RECENT - 1 : -1], llm.inputs[max(0, at - 1) : at]
                return next((one for one in recent if before and one.inputs[-1:] == before), recent[0])
        return None

    def _speaker_by_position(self, llm: Run, at: int) -> Run | None:
        """A replay that lost or gained words is still the reply to the input that stands before it."""
        last = self._last_in.get(llm.holder)
        if not last or last.status == "error":
            return None
        message, before = llm.inputs[at], last.inputs
        if last.reply and last.reply.text and message.text and alike(last.reply.text, message.text):
            return last
        first_piece = at
        while first_piece and llm.inputs[first_piece - 1].role == "assistant":
            first_piece -= 1
        if not before or not first_piece or not alike(before[-1].text or "-", llm.inputs[first_piece - 1].text or "-"):
            return None
        return last

    def _fill_in(self, speaker: Run, inputs: Sequence[Message], at: int) -> None:
        """The replay may hold what the call's own span lost."""
        reply, replay = speaker.reply, inputs[at]
        if reply and not reply.unparsed and (reply.calls or not replay.calls) and (reply.text or not replay.text):
            return
        first_piece = at
        while first_piece and inputs[first_piece - 1].role == "assistant":
            first_piece -= 1
        replay = joined(inputs[first_piece : at + 1])
        if reply and not reply.unparsed:
            # Beside known calls, a replay's text is often only the calls in prose.
            text = reply.text or (replay.text if replay.calls and replay.text not in self._speakers else "")
            replay = Message("assistant", text, reply.reasoning, reply.calls or replay.calls)
        if replay.text or replay.calls:
            speaker.reply = replay
            self._remember_reply(speaker, replay)

    def _pair(self, results: Sequence[Message], speaker: Run | None, reader: Run, *, from_first: bool = False) -> None:
        """Give results to their calls: by id, else by name, else in order. `from_first`: none is lost in front."""
        asked = speaker.requests if speaker else ()
        by_id = {request.call.id: request for request in asked}
        unpaired = []
        for result in results:
            if result.call_id and (request := by_id.get(result.call_id) or self._requests.get(result.call_id)):
                _answer(request, result, reader)
            else:
                unpaired.append(result)
        waiting = [request for request in asked if request.result is None]
        in_order = len(waiting) == len(unpaired) or (from_first and not any(result.call_id for result in unpaired))
        for result in unpaired:
            named = next((request for request in waiting if request.call.name == result.tool_name), None)
            if request := named or (waiting[0] if in_order and waiting else None):
                waiting.remove(request)
                _answer(request, result, reader)
        for request in waiting:
            request.reader = request.reader or (None if reader is speaker else reader)

    def _new_in_head(self, llm: Run, head: Sequence[Message], speaker: Run | None) -> list[Message]:
        before = speaker.inputs if speaker else ()
        known = len(before) if len(before) <= len(head) and head[: len(before)] == before else 0
        news: list[Message] = []
        # The last message is the speaker's own, and so may be the pieces just before it.
        end = len(head)
        while speaker and end > known and head[end - 1].role == "assistant":
            end -= 1
        replays_unknown_call = False
        for at in range(known, end):
            message = head[at]
            if message.role == "tool":
                if request := self._requests.get(message.call_id or ""):
                    _answer(request, message, llm)
                elif replays_unknown_call:
                    news.append(message)
            elif not self._was_said(message) and not (at < len(before) and is_loose_copy(message, before[at])):
                # Within one conversation, an assistant message that nobody said is a lossy copy of one that was.
                if message.role != "assistant" or not speaker or any(call.id for call in message.calls):
                    news.append(message)
                    replays_unknown_call = bool(message.calls) or (replays_unknown_call and message.role == "assistant")
            else:
                replays_unknown_call = False
        return news

    def _was_said(self, message: Message) -> bool:
        signs = list(signs_of(message))
        if not signs or any(sign in self._heard_by or sign in self._speakers for sign in signs):
            return True
        return self._is_cut_copy(message.text)

    def _is_cut_copy(self, text: str) -> bool:
        beginning = text.removesuffix(CUT_MARK)
        return beginning is not text and any(said.startswith(beginning) for said in self._heard_by)

    def _new_in_tail(self, llm: Run, tail: Sequence[Message], anchor: Hashable) -> list[Message]:
        news: list[Message] = []
        node = anchor
        for at, message in enumerate(tail):
            text = message.text
            followed = (node, text) in self._sequels
            node = self._sequels.setdefault((node, text), len(self._sequels))
            earlier = self._heard_by.get(text)
            if anchor is not None:
                is_new = not followed
            elif earlier:
                # With no reply to go by, a repeat is new only as the last of several, or as a fresh question.
                is_last = at == len(tail) - 1
                is_new = is_last and ((at > 0 and not followed and not news) or (not at and _asks_again(earlier, llm)))
            else:
                is_new = True
            if is_new and text and not self._is_passed_on(text, llm) and not self._is_cut_copy(text):
                news.append(message)
        if anchor is None:
            llm.opened_by = self._request_quoted(llm, tail)
        return news

    def _is_passed_on(self, text: str, llm: Run) -> bool:
        """One agent's answer, given to the next as if by a user."""
        if not (speakers := self._speakers.get(text)):
            return False
        speaker = speakers[-1]
        if llm.previous:
            return self._order[speaker] > self._order[llm.previous]
        return is_telling(text) or _holder_name(speaker) != _holder_name(llm)

    def _request_quoted(self, llm: Run, tail: Sequence[Message]) -> Request | None:
        opening = next((message.text for message in reversed(tail) if message.role == "user"), "")
        for request in self._unanswered:
            caller = request.llm
            if request.result or request.has_opened or (caller.holder and caller.holder.end < llm.start):
                continue
            task = main_argument(request.arguments)
            is_elsewhere = caller.holder is not llm.holder or caller.inputs[:1] != llm.inputs[:1]
            if is_elsewhere and task and (task == opening or (is_telling(task) and quotes(opening, task))):
                request.has_opened = True
                return request
        return None


def _holder_name(llm: Run) -> str | None:
    return llm.holder.name if llm.holder else None


def _answer(request: Request, result: Message, reader: Run) -> None:
    if request.result is None:
        request.result, request.reader = result, reader


def _asks_again(earlier: Run, llm: Run) -> bool:
    """Whether the same words, sent with no history, are a new question and not one more look at the old one."""
    if earlier.readings[0].span.trace_id != llm.readings[0].span.trace_id:
        return True
    if llm.is_cut or earlier.end > llm.start or earlier.status == "error" or earlier.instructions != llm.instructions:
        return False
    if earlier.holder is not llm.holder:
        return _holder_name(earlier) == _holder_name(llm)
    same_place = earlier.parent and llm.parent and earlier.parent.name == llm.parent.name
    return bool(same_place and earlier.reply and not earlier.reply.calls)
