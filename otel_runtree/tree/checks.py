"""The self-check: warns where the item may be wrong, from how it was decided and from what the trace says of itself.

Each check leaves a right item alone, since a warning that is often false teaches people to ignore all of them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise

from otel_runtree.dialects.payload import decoded
from otel_runtree.tree.books import Shown, balance
from otel_runtree.tree.evidence.basics import SLACK_NS
from otel_runtree.tree.evidence.calls import is_in_time
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.results import result_of
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Request, Run
from otel_runtree.tree.search import MAX_CANDIDATES
from otel_runtree.tree.turns import Conversation
from otel_runtree.tree.unread import check_unread
from otel_runtree.tree.wording import is_distinctive, name_key, quotes, texts_differ, values_differ

# Some instrumentations record a label such as `[tool-result: search]` in place of what the model was given.
_STAND_INS = re.compile(r"(?:\[[A-Za-z][^\[\]]*\])+")
# A repr that wraps a message has a quoted text in it, which an answer such as `Point(x=1, y=2)` has not.
_REPR = re.compile(
    r"""\[?(?:[A-Z]\w*\((?=[^'"]*+['"])\w+=.*\)|<[\w.]+ object at 0x\w+>)\]?|content=['"].* \w+=.*""", re.DOTALL
)
_MARKER = re.compile(r"\[\[ ## \w+ ## \]\]\n|<\|\w+\|>")
_ENVELOPE = re.compile(
    r"""\[?\{.{0,200}?["'](?:role["']: ?["'](?:user|assistant|tool|system|model)"""
    r"""|(?:choices|candidates|generations|tool_calls|parts)["']: ?\[\[?\{"""
    r"""|(?:type|\w*kind)["']: ?["'](?:text|"""
    r"""[\w.-]*(?i:tool.?(?:use|call|result|return)|reasoning|thinking|content))["'])""",
    re.DOTALL,
)


def check(tree: Tree, conversation: Conversation) -> None:
    requests = [request for run in tree.runs for request in run.requests]
    _check_results(requests)
    _check_pairings(requests)
    _check_unrequested_calls(tree, requests)
    shown = Shown(tree, conversation)
    balance(tree, conversation, shown)
    _check_turns(conversation)
    _check_repeats(conversation)
    check_unread(tree, conversation, shown)


def _check_results(requests: Sequence[Request]) -> None:
    for request in requests:
        run, given = request.run, request.result
        if run and given and run.kind == "tool" and run.status == "success" and run.result and not run.is_final_answer:
            is_whole = request.read_by and not request.read_by.input_is_cut and not _STAND_INS.fullmatch(given.text)
            if is_whole and result_of(run) is not given and _results_differ(run.result.text, given.text):
                run.warn(
                    "result_differs",
                    "The model was given another result for this call than its span records, which is the one shown. "
                    "Compare the two with `otel-runtree explain`.",
                )


def _results_differ(own: str, given: str) -> bool:
    """Two results may have the same words and digits, and yet other numbers, or the values under other keys."""
    if own == given:
        return False
    own_value, given_value = decoded(own), decoded(given)
    if type(own_value) is dict and type(given_value) is dict:
        if any(
            values_differ(own_value[key], given_value[key])
            for key in own_value.keys() & given_value.keys()
            if type(own_value[key]) is not str
        ):
            return True
    elif own.isdecimal() and given.isdecimal():
        return True
    return texts_differ(own, given)


def _check_pairings(requests: Sequence[Request]) -> None:
    """Neither an id nor a result settled these, so another call of the same kind may have been the run's."""
    groups: dict[Hashable, list[tuple[Request, Run]]] = {}
    for request in requests:
        if request.run and request.rule not in (None, Rule.SAME_ID, Rule.SAME_RESULT):
            arguments = repr(request.arguments) if request.rule is Rule.SAME_ARGUMENTS else None
            groups.setdefault((request.call.name, request.llm.enclosing_run, arguments), []).append(
                (request, request.run)
            )
    for group in groups.values():
        for (earlier, first), (later, second) in pairwise(group):
            if earlier.llm is later.llm:
                are_rivals = earlier.arguments != later.arguments or earlier.result != later.result
            else:
                are_rivals = first.start == second.start or not (
                    is_in_time(earlier, first) and is_in_time(later, second)
                )
            if are_rivals and ((first.outcome, first.status) != (second.outcome, second.status) or first.members):
                second.warn(
                    "uncertain_pairing",
                    "Only its time ties this run to its call, and another call of the tool fits too, so their results "
                    "may be swapped. Record the call's id on the tool's span.",
                )


def _check_unrequested_calls(tree: Tree, requests: Sequence[Request]) -> None:
    unrequested = [run for run in tree.runs if run.spans and not run.request and run.kind in ("tool", "retriever")]
    if not unrequested:
        return
    without_span = {name_key(request.call.name) for request in requests if request.run and not request.run.spans}
    replayed = {
        call.id for run in tree.runs if run.replayed_count for message in run.new_messages for call in message.calls
    }
    instants = Counter(
        (run.enclosing_run, run.start) for run in tree.runs if run.start == run.end and run.kind != "chain"
    )
    for run in unrequested:
        if not run.parent or (run.call_id and run.call_id in replayed):
            continue
        if name_key(run.name) in without_span:
            run.warn(
                "unpaired_call",
                "A model asked for this tool, and this span ran it, but their ids or arguments disagree, so one call "
                "may be shown twice. `otel-runtree explain` shows both.",
            )
        elif _is_outside(run, run.parent) or (run.start == run.end and instants[run.enclosing_run, run.start] > 1):
            run.warn(
                "uncertain_order",
                "Only the clock places this call, and that clock is coarse or disagrees with its parent's, so its "
                "turns may be out of order. Record the model's request for it, or synchronise the clocks.",
            )


def _is_outside(run: Run, parent: Run) -> bool:
    is_own = any(facts.span.span_id == run.span.parent_id for facts in parent.spans)
    return is_own and parent.end > parent.start and not parent.start - SLACK_NS <= run.start <= parent.end + SLACK_NS


def _check_repeats(conversation: Conversation) -> None:
    """History that was reworded, or packed into one prompt, is not recognised as history and is shown again."""
    said: list[str] = []
    for turn, run in zip(conversation.turns, conversation.runs, strict=True):
        if turn.step_type not in ("user", "answer") or turn.aside:
            continue
        if turn.context:
            repeats = any(quotes(turn.text, text) for text in said[-MAX_CANDIDATES:])
        else:
            # A user may quote the last answer, but seldom the question before it as well.
            repeats = turn.step_type == "user" and len(said) > 1 and all(text in turn.text for text in said[-2:])
            repeats = repeats and said[-1] != said[-2]
            said += [turn.text] if is_distinctive(turn.text) else []
        if repeats:
            run.warn(
                "repeated_turn",
                "A turn of this run repeats words that are already shown, so it may be replayed history that the "
                "framework reworded. `otel-runtree explain` names the message that it came from.",
            )


def _check_turns(conversation: Conversation) -> None:
    for turn, run in zip(conversation.turns, conversation.runs, strict=True):
        is_speech = turn.step_type in ("user", "thought", "answer")
        if is_speech and (_ENVELOPE.match(turn.text) or _REPR.fullmatch(turn.text) or _MARKER.match(turn.text)):
            run.warn(
                "raw_turn",
                "A turn of this run is a framework's raw data and not what was said, in a format that is not known. "
                "`otel-runtree explain` names the span that it came from.",
            )
