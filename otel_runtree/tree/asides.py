"""Finds the model calls beside the dialogue: a summariser's, a router's, a guard's, a title's.

Among the exchanges of one task, an aside shows by what it is given and by what becomes of its reply:

    router    Is the ferry running?                   -> timetables     a verdict on a question that another answers
    clerk     Is the ferry running?                   -> look(...)
    condense  Shorten: Is the ferry running? look...  -> S              its reply replaces the history
    clerk     S                                       -> Yes, at noon.  the run's recorded output
    title     Name this: ... Yes, at noon.            -> Ferry times    it comes after that output
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile

from otel_runtree.dialects.message import without_placeholders
from otel_runtree.tree.evidence.basics import WAIT_FOR_A_PERSON_NS
from otel_runtree.tree.exchanges import Exchange, Voice, exchanges_by_task, has_run, voice_of
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.purposes import ABOUT_A_SUMMARY, purpose_of, says_what_it_is_for
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run, ancestors
from otel_runtree.tree.wording import (
    added_by_the_user,
    is_distinctive,
    is_transcript,
    name_key,
    quotes,
    restates,
)

# An exchange is compared with this many on either side. An aside stands right beside the dialogue that it serves.
_NEIGHBOURS = 6
_TAGS = re.compile(r"</?\w+>")


def find_asides(tree: Tree) -> None:
    tasks = exchanges_by_task(tree)
    stated: set[Run | None] = set()
    for run in tree.runs:
        if run.parent and (run.parent in stated or run.stated("aside")):
            stated.add(run)
    for task, exchanges in tasks.items():
        for exchange in exchanges:
            if task and task.kind != "agent" and None in tasks:
                exchange.rule = Rule.MODEL_IN_A_TOOL
            # A guard's span may also wrap the call that it guards, whose prose is then the only answer.
            elif exchange.calls[0] in stated and (
                exchange.is_brief or len(exchanges) > 1 or tree.root.status == "error"
            ):
                exchange.rule = Rule.STATED_ASIDE
        # One voice that always goes on from its last reply is a plain chat, as a transcript of turns is.
        is_chat = all(later.continues(earlier) for earlier, later in pairwise(exchanges))
        if not (is_chat or exchanges[0].calls[0].stated("messages_are_new")):
            _judge(exchanges)
            _warn_of_ties(exchanges)
    if asides := [exchange for exchanges in tasks.values() for exchange in exchanges if exchange.rule]:
        _mark(tree, asides)


def _judge(exchanges: Sequence[Exchange]) -> None:
    """Each test is tried on all the exchanges before the next, which then compares only with those that are left."""
    in_history = {(later.calls[0].previous, later.voice) for later in exchanges if later.calls[0].new_messages}
    # Prose that the agent keeps in its history when the user speaks again was said to the user.
    doubtful = [
        (at, exchange)
        for at, exchange in enumerate(exchanges)
        if exchange.is_verdict or (exchange.calls[-1], exchange.voice) not in in_history
    ]
    # An aside may stand between two exchanges that a test compares, so all are tried once more without it.
    for rule, holds in _TESTS * 2:
        for at, exchange in doubtful if rule is not Rule.REPLACES_HISTORY else enumerate(exchanges):
            if not exchange.rule:
                before = [other for other in exchanges[max(0, at - _NEIGHBOURS) : at] if not other.rule]
                after = [other for other in exchanges[at + 1 : at + 1 + _NEIGHBOURS] if not other.rule]
                exchange.rule = rule if holds(exchange, before, after) else None
    # A router's last verdict, or a summary that came too late to be used, is known by the voice's other exchanges.
    fields: dict[Voice, frozenset[str]] = {}
    leading = {exchange.voice for exchange in exchanges if not exchange.rule and exchange.leads_a_dialogue}
    for exchange in (exchange for exchange in exchanges if exchange.rule and exchange.voice not in leading):
        fields[exchange.voice] = fields.get(exchange.voice, frozenset()) | exchange.worded_fields
    if any(exchange.voice not in fields for exchange in exchanges):
        for exchange in exchanges:
            if not exchange.rule and exchange.voice in fields and exchange.worded_fields <= fields[exchange.voice]:
                exchange.rule = Rule.SAME_VOICE
    dialogue = [exchange for exchange in exchanges if not exchange.rule]
    if len(dialogue) > 1 and dialogue[-1].voice not in fields:
        _warn_of_doubtful_answer(dialogue)


def _replaces_history(exchange: Exchange, before: Sequence[Exchange], after: Sequence[Exchange]) -> bool:
    if exchange.uses_tools or not is_distinctive(exchange.gist):
        return False
    end = exchange.calls[-1].end
    for earlier in reversed(before):
        # A critic is given each new draft in place of the last one, and the drafts are no summaries.
        if any(other.voice == exchange.voice != earlier.voice and earlier.has_read(other) for other in before):
            continue
        calls = (llm for other in (earlier, *after) if other.voice[:2] == earlier.voice[:2] for llm in other.calls)
        reader = next((llm for llm in calls if llm.start >= end and llm.inputs), None)
        if not reader or not _opens_with(reader, exchange.gist):
            continue
        # The summary stands in place of what was summarised, where a critic's words come after it.
        given = "\n".join(message.text for message in reader.inputs)
        opening = without_placeholders(earlier.calls[0].inputs[0].text) if earlier.calls[0].inputs else ""
        is_dropped = bool(opening) and not restates(given, opening) and exchange.was_given(opening)
        if is_dropped and (voice_of(reader) == earlier.voice or ABOUT_A_SUMMARY.search(purpose_of(exchange, earlier))):
            return reader.previous is not exchange.calls[-1] or exchange.voice != earlier.voice
    return False


def _opens_with(llm: Run, text: str) -> bool:
    return any(quotes(given, text) for given in (*llm.instructions, *(message.text for message in llm.inputs[:2])))


def _interrupts_a_loop(exchange: Exchange, before: Sequence[Exchange], after: Sequence[Exchange]) -> bool:
    return any(exchange.last_place < other.last_place and exchange.has_read(other) for other in before)


def _is_left_out_of_history(exchange: Exchange, before: Sequence[Exchange], after: Sequence[Exchange]) -> bool:
    """The dialogue goes on from before this exchange, and remembers it at most through its instructions."""
    following = after[0].calls[0] if after else None
    if not following or not any(following.previous in other.calls and exchange.has_read(other) for other in before):
        return False
    if exchange.is_brief and not after[0].has_read(exchange) and after[0].voice != exchange.voice:
        return True
    words = _TAGS.sub("\n", exchange.gist).strip().partition("\n")[0]
    return is_distinctive(words) and any(words in text for text in following.instructions)


def _follows_the_output(exchange: Exchange, before: Sequence[Exchange], after: Sequence[Exchange]) -> bool:
    """The run gave an earlier reply as its output, so a later call that read it, or its question, is no answer."""
    answerer = next((other for other in reversed(before) if other.voice != exchange.voice), None)
    if not answerer or not answerer.gist or answerer.calls[-1].end > exchange.calls[0].start:
        return False
    if not (exchange.has_read(answerer) or exchange.shares_the_question(answerer)):
        return False
    # A manager that goes on after its sub-agent has answered is still in its own dialogue, even if it passes that on.
    manager, helper = exchange.calls[0].agent, answerer.calls[-1].agent
    has_delegated = helper is not None and any(run is manager for run in ancestors(helper))
    if has_delegated and exchange.has_history and any(other.voice == exchange.voice for other in before):
        return False
    output = exchange.output_beside(answerer)
    is_last = not any(other.has_read(exchange) for other in after)
    return is_last and restates(output, answerer.gist) and not restates(output, exchange.gist or exchange.reply)


def _judges_the_question(exchange: Exchange, before: Sequence[Exchange], after: Sequence[Exchange]) -> bool:
    """A verdict that nobody is shown, on a question that another voice goes on to answer."""
    if not exchange.is_brief or exchange.uses_tools:
        return False
    end = exchange.calls[-1].end
    answerers = [
        other
        for other in (*before, *after)
        if (other.voice != exchange.voice or other.is_bare)
        and other.calls[-1].end > end
        and other.reply
        and other.calls[0].start < end + WAIT_FOR_A_PERSON_NS
    ]
    choices = exchange.data.values() if type(exchange.data) is dict else [exchange.reply]
    named = {name_key(choice) for choice in choices if type(choice) is str}
    is_routing = any(name and name_key(name) in named for other in answerers[:1] for name in other.voice[:2])
    # A step whose words the next one works from, as a planner's, is part of the work.
    if not is_routing and any(other.has_read(exchange) for other in answerers):
        return False
    return any(exchange.shares_the_question(other) and (other.uses_tools or not other.is_brief) for other in answerers)


def _checks_a_draft(exchange: Exchange, before: Sequence[Exchange], after: Sequence[Exchange]) -> bool:
    """A verdict on a reply, which goes back to the voice that gave that reply."""
    if not (exchange.is_verdict and before and after):
        return False
    draft, revision = before[-1], after[0]
    is_loop = draft.voice == revision.voice != exchange.voice and not draft.is_verdict and bool(draft.reply)
    return is_loop and exchange.has_read(draft)


def _labels_the_dialogue(exchange: Exchange, before: Sequence[Exchange], after: Sequence[Exchange]) -> bool:
    """A few words on a question and its answer, as a title is."""
    answerer = before[-1] if before else None
    if not (answerer and exchange.is_brief and answerer.gist) or answerer.is_brief or exchange.continues(answerer):
        return False
    if not exchange.was_given(answerer.gist) or exchange.is_output_beside(answerer):
        return False
    if type(exchange.data) is dict or not exchange.was_given(answerer.question):
        return False
    # A chat that packs its transcript goes on after the last answer, with the user's next words.
    if added_by_the_user(exchange.prompt.rpartition(answerer.gist)[2]):
        return False
    # A pipeline's last step may be a headline too, but nothing follows it, and it is not given a transcript.
    is_passed_over = bool(after) and not any(other.has_read(exchange) for other in after)
    # After an agent's work, a last step may also pick the bare answer out of the reply, or be the next speaker.
    is_a_name = (
        " " in exchange.reply and "." not in exchange.reply and exchange.reply.lower() not in answerer.gist.lower()
    )
    is_packed = answerer.leads_a_dialogue and len(exchange.calls[0].inputs) == 1
    return is_passed_over or is_transcript(exchange.prompt) or (is_a_name and is_packed)


def _reviews_the_chat(exchange: Exchange, before: Sequence[Exchange], after: Sequence[Exchange]) -> bool:
    """A fresh call that is given several turns of a chat, whose last question has had its answer."""
    if len(before) < 2 or exchange.uses_tools or exchange.has_history or not before[-1].continues(before[-2]):
        return False
    earlier, last = before[-2:]
    if exchange.voice == last.voice or not last.gist or any(other.has_read(exchange) for other in after):
        return False
    is_given_all = all(map(exchange.was_given, (earlier.question, last.question, last.gist)))
    is_asked_more = added_by_the_user(exchange.prompt.rpartition(last.gist)[2])
    return is_given_all and not is_asked_more and not exchange.is_output_beside(last)


_TESTS = (
    (Rule.REPLACES_HISTORY, _replaces_history),
    (Rule.INTERRUPTS_A_LOOP, _interrupts_a_loop),
    (Rule.LEFT_OUT_OF_HISTORY, _is_left_out_of_history),
    (Rule.STATES_ITS_PURPOSE, says_what_it_is_for),
    (Rule.FOLLOWS_THE_OUTPUT, _follows_the_output),
    (Rule.UNSEEN_VERDICT, _judges_the_question),
    (Rule.CHECKS_A_DRAFT, _checks_a_draft),
    (Rule.LABELS_THE_DIALOGUE, _labels_the_dialogue),
    (Rule.REVIEWS_THE_CHAT, _reviews_the_chat),
)


def _warn_of_doubtful_answer(dialogue: Sequence[Exchange]) -> None:
    earlier, last = dialogue[-2:]
    if last.voice == earlier.voice or last.uses_tools or earlier.is_brief or not earlier.gist:
        return
    if last.was_given(earlier.gist):
        # A voice that is given each of two drafts alone, with no history, checks them.
        is_critic = [other.voice for other in dialogue[-4:-2]] == [earlier.voice, last.voice] and not last.has_history
        is_doubtful = last.is_brief or is_critic
    else:
        is_doubtful = any(last.reads_only_the_question_of(other) for other in dialogue[-_NEIGHBOURS:-1])
    if is_doubtful and not last.output_beside(earlier):
        last.calls[-1].warn(
            "uncertain_answer",
            "This reply is shown as the last answer, but it may only be a check, a title or a note on the dialogue "
            "before it. Record the run's output on its top span.",
        )


def _warn_of_ties(exchanges: Sequence[Exchange]) -> None:
    for earlier, later in pairwise(exchanges):
        llm = later.calls[0]
        is_tied = any(other.start == llm.start == llm.end for other in earlier.calls) and not llm.stated("untimed")
        if is_tied and earlier.voice != later.voice and not later.has_read(earlier):
            llm.warn(
                "uncertain_order",
                "The clock is too coarse to place this call among another speaker's, so the turns may be out of order.",
            )


def _mark(tree: Tree, asides: Sequence[Exchange]) -> None:
    for exchange in asides:
        assert exchange.rule
        for llm in exchange.calls:
            llm.aside_rule = exchange.rule
            tree.decisions.note("set_aside", exchange.rule, llm)
            for request in llm.requests:
                if run := request.run:
                    run.aside_rule = exchange.rule
                    # A call that nothing ran is the structured reply itself.
                    run.is_final_answer = run.kind == "tool" and not has_run(run) and not run.members
    in_dialogue: set[Run | None] = set()
    for run in reversed(tree.runs):
        if run in in_dialogue or (run.kind == "llm" and not (run.aside_rule or run.is_silent)):
            in_dialogue |= {run, run.parent}
    speakers = {run.name for run in in_dialogue if run and run.kind == "agent"}
    for exchange in asides:
        first = top = exchange.calls[0]
        while top.parent and top.parent.parent and top.parent not in in_dialogue and top.parent.kind != "tool":
            top = top.parent
        for run in takewhile(lambda run: run is not top.parent, ancestors(first)) if in_dialogue else ():  # noqa: B023
            run.holds_only_asides = True
            # Where a guard stops a run, the agent that it guards has no other call, and its failure is the run's.
            if not (run.is_delegated or run.status == "error" or (run.kind == "agent" and run.name in speakers)):
                run.aside_rule = exchange.rule
        if exchange.rule in (Rule.INTERRUPTS_A_LOOP, Rule.REPLACES_HISTORY):
            _move_into_the_loop(tree, top, in_dialogue)
    tree.relink()


def _move_into_the_loop(tree: Tree, top: Run, in_dialogue: set[Run | None]) -> None:
    """A hook's span may be the sibling of the agent that it interrupts. Its turns belong where they happened."""
    host = top.parent
    while host:
        running = (run for run in reversed(host.children) if run.start <= top.start and run in in_dialogue)
        inner = next(running, None)
        if not inner or inner.kind not in ("agent", "chain") or inner.end < top.end:
            break
        host = inner
    if host is not top.parent:
        tree.decisions.move(Rule.INTERRUPTS_A_LOOP, top, host)
