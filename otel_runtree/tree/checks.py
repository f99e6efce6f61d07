"""The self-check: warns where the item may be wrong, from how it was decided and from what the trace says of itself.

Each check leaves a right item alone, since a warning that is often false teaches people to ignore all of them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from otel_runtree.dialects.context import content_switch
from otel_runtree.dialects.discovery import unknown_values
from otel_runtree.dialects.indexed import IndexedEntry
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import HIDDEN
from otel_runtree.tree.evidence.basics import SLACK_NS
from otel_runtree.tree.evidence.calls import is_in_time
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.results import result_of
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Request, Run
from otel_runtree.tree.search import MAX_CANDIDATES
from otel_runtree.tree.turns import Conversation
from otel_runtree.tree.wording import is_distinctive, name_key, quotes, texts_differ, values_differ

_SPOKEN = frozenset({"user", "thought", "answer", "observation"})
# A match begins only where a word does. Trying each letter of one long word would take quadratic time.
_SENTENCE = re.compile(
    r"(?<![\w'\u2019,.:;!?-])[\d_'\u2019,.:;!?-]*+(?:[^\W\d_][\w'\u2019,.:;!?-]*+ ){3}\w"
    r"|[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{6}"
)
_IDENTIFIER = re.compile(r"[\w.:/@+=-]*")
# Some instrumentations record a label such as `[tool-result: search]` in place of what the model was given.
_STAND_INS = re.compile(r"(?:\[[A-Za-z][^\[\]]*\])+")
# A repr that wraps a message has a quoted text in it, which an answer such as `Point(x=1, y=2)` has not.
_REPR = re.compile(
    r"""\[?(?:[A-Z]\w*\((?=[^'"]*+['"])\w+=.*\)|<[\w.]+ object at 0x\w+>)\]?|content=['"].* \w+=.*""", re.DOTALL
)
_ENVELOPE = re.compile(
    r"""\[?\{.{0,200}?["'](?:role["']: ?["'](?:user|assistant|tool|system|model)"""
    r"""|(?:choices|candidates|generations|tool_calls|parts)["']: ?\[\[?\{)""",
    re.DOTALL,
)
# Content is looked for this deep inside an unknown attribute, which is deeper than any provider nests a message's text.
_DEEPEST_VALUE = 12


def check(tree: Tree, conversation: Conversation) -> None:
    requests = [request for run in tree.runs for request in run.requests]
    _check_results(requests)
    _check_pairings(requests)
    _check_unrequested_calls(tree, requests)
    _check_totals(tree)
    _check_doubled_calls(tree)
    _check_turns(conversation)
    _check_repeats(conversation)
    if not _check_unread_content(tree, conversation):
        _check_for_no_content(tree, conversation)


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
    unrequested = [run for run in tree.runs if not run.request and run.kind in ("tool", "retriever")]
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


def _check_totals(tree: Tree) -> None:
    """An agent's own figure may leave its sub-agents out, or add up its earlier runs, so only an excess counts."""
    so_far: dict[str, int] = {}
    for agent in tree.of_kind("agent"):
        llms = [run for run in agent.members if run.kind == "llm"]
        if not agent.total or agent.usage or not llms:
            continue
        counted = so_far[agent.name] = so_far.get(agent.name, 0) + (agent.total.output_tokens or 0)
        stated = agent.first(lambda fields: fields.usage() if fields.has_usage() else None)
        if stated and (stated.output_tokens or 0) > counted and not llms[0].replayed_count:
            agent.warn(
                "usage_mismatch",
                f"This agent states {stated.output_tokens:,} output tokens, but its calls add up to {counted:,}, "
                "which is what is counted. A model call's span may be missing.",
            )
        if agent.stated("usage_accumulates") and _grow_like_running_totals(llms):
            agent.warn(
                "usage_mismatch",
                "Some releases of this framework add the earlier rounds' tokens to each later call, and these figures "
                "fit that, so the totals may be too high. Compare them with the provider's bill.",
            )


def _grow_like_running_totals(llms: Sequence[Run]) -> bool:
    """Each call's own input holds the last one's, so a running total at least doubles on the second call."""
    counts = [(run.usage.input_tokens or 0, run.usage.output_tokens or 0) for run in llms if run.usage]
    steps = [(after[0] - before[0], after[1] - before[1]) for before, after in pairwise([(0, 0), *counts])]
    return len(steps) > 1 and all(later[0] > earlier[0] and later[1] > 0 for earlier, later in pairwise(steps))


def _check_doubled_calls(tree: Tree) -> None:
    """Twins whose clocks disagree are kept apart, since an application may also ask the same thing twice."""
    llms = tree.llms
    if len({run.span.origin.scope_name for run in llms}) < 2:
        return
    seen: dict[Hashable, Run] = {}
    for run in llms:
        if run.reply and run.inputs and run.usage and len(run.spans) == 1:
            calls = tuple(call.id or call.name for call in run.reply.calls)
            first = seen.setdefault((run.inputs[-1].text, run.reply.text, calls, run.usage.output_tokens), run)
            have_other_ids = first.response_id and run.response_id and first.response_id != run.response_id
            if first.span.origin.scope_name != run.span.origin.scope_name and not have_other_ids:
                run.warn(
                    "doubled_call",
                    "Another instrumentation recorded the same exchange at another time, so one call may be shown and "
                    "counted twice. Synchronise the clocks, or record the response's id.",
                )


def _check_repeats(conversation: Conversation) -> None:
    """History that was reworded, or packed into one prompt, is not recognised as history and is shown again."""
    said: list[str] = []
    for turn, run in zip(conversation.turns, conversation.runs, strict=True):
        if turn.step_type not in ("user", "answer"):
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
        if is_speech and (_ENVELOPE.match(turn.text) or _REPR.fullmatch(turn.text)):
            run.warn(
                "raw_turn",
                "A turn of this run is a framework's raw data and not what was said, in a format that is not known. "
                "`otel-runtree explain` names the span that it came from.",
            )


def _check_unread_content(tree: Tree, conversation: Conversation) -> bool:
    """Unknown attributes are many, so they are searched only in a trace that lacks something or needed them."""
    gaps = {run for run in tree.runs if run.kind != "chain" and _lacks_content(run)}
    has_question = any(turn.step_type == "user" for turn in conversation.turns)
    is_unfamiliar = not has_question or any(facts.fields.has_discovered for run in tree.runs for facts in run.spans)
    if not (gaps or is_unfamiliar):
        return False
    shown = {turn.text for turn in conversation.turns}
    data = "\0".join(turn.text for turn in conversation.turns if turn.step_type in ("action", "observation"))
    shown.update(request.result.text for run in tree.runs for request in run.requests if request.result)
    found = False
    for run in tree.runs if is_unfamiliar else gaps:
        is_bare = run in gaps and (not (run.inputs and run.reply) if run.kind == "llm" else not result_of(run))
        # Where other content is recorded, any data on a tool's span that has no result may be that result.
        takes_data = is_bare and run.kind == "tool" and has_question
        keys = [
            key.rstrip(".")
            for facts in run.spans
            for key, value in unknown_values(facts.fields, doubts_events=is_bare)
            if not any(key == source for sources in facts.fields.sources.values() for source, _, _ in sources)
            and any(
                text not in shown and text not in data
                for text in _contents_in(value, is_wanted=run in gaps, takes_data=takes_data)
            )
        ]
        if keys:
            found = True
            run.warn(
                "unread_content",
                f"The attribute {min(keys)} looks like content, but no dialect reads it, so turns may be missing or "
                "wrong. Name it in a dialect of your own.",
            )
    return found


def _lacks_content(run: Run) -> bool:
    if not run.spans or run.status != "success":
        return False
    if run.kind == "llm":
        return not (run.inputs and run.reply and (run.instructions or run.previous))
    return run.kind in ("tool", "retriever") and not (result_of(run) and (run.request or run.recorded_arguments()))


def _contents_in(value: Any, *, is_wanted: bool, takes_data: bool, depth: int = 0) -> Iterator[str]:
    """The sentences in a value. Where content is wanted, any text with a space or a quote in it may be that."""
    value = value.nested() if type(value) is IndexedEntry else decoded(value)
    if type(value) is str:
        signs = bool(depth) + (not _IDENTIFIER.fullmatch(value)) + takes_data if is_wanted else 0
        if _SENTENCE.search(value) or (signs > 1 and value not in HIDDEN):
            yield value.strip()
    elif depth < _DEEPEST_VALUE and isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _contents_in(inner, is_wanted=is_wanted, takes_data=takes_data, depth=depth + 1)


def _check_for_no_content(tree: Tree, conversation: Conversation) -> None:
    if not any(turn.step_type in _SPOKEN for turn in conversation.turns):
        calls = [run for run in tree.runs if run.kind == "llm" and run.status != "error"]
        if calls and not any(run.inputs or run.reply for run in calls):
            tree.warnings.append(
                ("no_content", f"The spans hold no message content. To record it, {content_switch(calls[0].span)}.")
            )
