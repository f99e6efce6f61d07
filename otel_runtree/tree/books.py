"""Balances the books: whatever the trace holds is shown, is a copy of something shown, or is plumbing by a named rule.

The steps leave a message out because they take it for a copy. This file does not trust them, and looks for its words in
the conversation. It also checks the token figures that parents state against the calls beneath them.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from otel_runtree.dialects.message import CUT_MARK, Message
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.run import Run
from otel_runtree.tree.search import MAX_CANDIDATES
from otel_runtree.tree.turns import Conversation
from otel_runtree.tree.wording import quotes, sentences_in, unescaped

_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")
# A sentence is shown if most of its runs of this many words are, whatever the spacing and the marks between them.
_PHRASE_WORDS = 3


def balance(tree: Tree, conversation: Conversation, shown: Shown) -> None:
    _check_messages(tree, shown)
    _check_for_a_question(conversation)
    _check_totals(tree)
    _check_doubled_calls(tree)


class Shown:
    """Tells whether the conversation has a text's words."""

    def __init__(self, tree: Tree, conversation: Conversation) -> None:
        self._texts = [turn.text for turn in conversation.turns]
        self._errors = [turn.text for turn in conversation.turns if turn.step_type == "error"][-MAX_CANDIDATES:]
        self._settled = {"", *self._texts, *conversation.templates, *tree.decisions.plumbing}

    def lacks(self, text: str) -> bool:
        """True once for each text that is mostly sentences which no turn has."""
        if text in self._settled:
            return False
        self._settled.add(text)
        # A loop passes a failure on with advice of its own, and the failure is shown once, by its message.
        if any(quotes(text, error) for error in self._errors):
            return False
        phrases = [phrase for part in sentences_in(unescaped(text.removesuffix(CUT_MARK))) for phrase in _phrases(part)]
        return 2 * sum(phrase not in self._phrases for phrase in phrases) > len(phrases) > 1

    @cached_property
    def _phrases(self) -> set[tuple[str, ...]]:
        return {phrase for text in self._texts for phrase in _phrases(unescaped(text))}


def _phrases(text: str) -> Iterator[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    return zip(*(words[at:] for at in range(_PHRASE_WORDS)), strict=False)


def _check_messages(tree: Tree, shown: Shown) -> None:
    for run in tree.runs:
        if run.kind != "llm" and run.kind != "tool":
            continue
        # A result that the model was given in other words has a warning of its own.
        if missing := [
            role
            for role, text in _texts_of(run)
            if shown.lacks(text) and (role != "tool" or not _has_differing_result(run))
        ]:
            run.warn(
                "unshown_content",
                f"This run's span holds a message in the {missing[0]} role that no turn shows, and that is no copy of "
                "one. `otel-runtree explain` names the rule that left it out.",
            )


def _check_for_a_question(conversation: Conversation) -> None:
    prompts = [run for turn, run in zip(conversation.turns, conversation.runs, strict=True) if turn.origin]
    if prompts and not any(turn.step_type == "user" for turn in conversation.turns):
        prompts[0].warn(
            "uncertain_speaker",
            "Every message in the user's role is shown as the application's, so the user's words may be among them. "
            "Record those as the input of the agent's span.",
        )


def _has_differing_result(llm: Run) -> bool:
    requests = llm.previous.requests if llm.previous else ()
    return any(request.run and (request.run.warnings or request.run.status == "error") for request in requests)


def _texts_of(run: Run) -> Iterator[tuple[str, str]]:
    """The role and the text of each message in a run's spans, without the history that it shares with the last call."""
    if run.kind == "tool" and run.result and run.status == "success":
        yield "tool", run.result.text
    elif run.kind == "llm":
        before: Sequence[Message] = run.previous.inputs if run.previous else ()
        known = len(before) if run.inputs[: len(before)] == before else 0
        for text in run.instructions:
            yield "system", text
        for message in run.inputs[known:]:
            yield message.role, message.text
        for facts in run.spans:
            if facts.reply and not facts.reply.unparsed:
                yield "assistant", facts.reply.text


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
        if stated and _fits_without_repeats(stated.output_tokens, llms):
            agent.warn(
                "doubled_call",
                "This agent's own total fits only if calls with equal figures are one, so a call may be counted twice.",
            )
        if agent.stated("usage_accumulates") and _grow_like_running_totals(llms):
            agent.warn(
                "usage_mismatch",
                "Some releases of this framework add the earlier rounds' tokens to each later call, and these figures "
                "fit that, so the totals may be too high. Compare them with the provider's bill.",
            )


def _fits_without_repeats(stated: int | None, llms: Sequence[Run]) -> bool:
    counts = [(run.usage.input_tokens, run.usage.output_tokens or 0) for run in llms if run.usage]
    return len(set(counts)) < len(counts) and stated == sum(output for _, output in set(counts))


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
