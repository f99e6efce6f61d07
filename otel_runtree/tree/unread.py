"""Warns of content that the trace holds under keys that no dialect reads, and of a trace that holds no content."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from otel_runtree.dialects.context import content_switch
from otel_runtree.dialects.discovery import unknown_values, unread_messages
from otel_runtree.dialects.indexed import IndexedEntry
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import HIDDEN
from otel_runtree.tree.books import Shown
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.results import result_of
from otel_runtree.tree.run import Run, ancestors
from otel_runtree.tree.turns import Conversation
from otel_runtree.tree.wording import has_sentence

_SPOKEN = frozenset({"user", "thought", "answer", "observation"})
_IDENTIFIER = re.compile(r"[\w.:/@+=-]*")
_TASK_KEY = re.compile(r"(?i)task|question|query")
# Content is looked for this deep inside an unknown attribute, which is deeper than any provider nests a message's text.
_DEEPEST_VALUE = 12


def check_unread(tree: Tree, conversation: Conversation, shown: Shown) -> None:
    _check_for_a_template(conversation)
    _check_richer_copies(tree, shown)
    if not _check_unread_content(tree, conversation):
        _check_for_no_content(tree, conversation)


def _check_for_a_template(conversation: Conversation) -> None:
    """An opening of several lines is a template if a span above has just one part of it under a key for a task."""
    pairs = zip(conversation.turns, conversation.runs, strict=True)
    turn, run = next((pair for pair in pairs if pair[0].step_type == "user"), (None, None))
    if not (turn and run and "\n" in turn.text):
        return
    for facts in (facts for above in (run, *ancestors(run)) for facts in above.spans):
        for key, value in facts.fields.attributes.items():
            parts = _contents_in(value, is_wanted=False, takes_data=False) if _TASK_KEY.search(key) else ()
            if any(part in turn.text and 2 * len(part) < len(turn.text) for part in parts):
                run.warn(
                    "uncertain_speaker",
                    f"The user's turn may be a template around their words, of which the attribute {key} has a part. "
                    "Name that as `task` in a dialect of your own.",
                )
                return


def _check_richer_copies(tree: Tree, shown: Shown) -> None:
    for llm in tree.llms:
        for facts in llm.spans:
            for key, value in unread_messages(facts.fields):
                if any(map(shown.lacks, _contents_in(value, is_wanted=False, takes_data=False))):
                    _warn_of_key(llm, key)


def _warn_of_key(run: Run, key: str) -> None:
    run.warn(
        "unread_content",
        f"The attribute {key} looks like content, but no dialect reads it, so turns may be missing or wrong. "
        "Name it in a dialect of your own.",
    )


def _check_unread_content(tree: Tree, conversation: Conversation) -> bool:
    """Unknown attributes are many, so they are searched only in a trace that lacks something or needed them."""
    gaps = {run for run in tree.runs if run.kind != "chain" and _lacks_content(run)}
    has_question = any(turn.step_type == "user" for turn in conversation.turns)
    guessed = [run for run in tree.runs if run.spans and run.spans[0].fields.has_discovered]
    if any(run.inputs or run.reply for run in tree.llms):
        guessed = [run for run in guessed if run.kind != "llm" or not run.is_silent]
    for run in guessed:
        if run.kind == "llm" and run.status == "success" and not (run.inputs and run.reply):
            run.warn("unread_content", "Only half of this call's exchange was found, under a key that is not known.")
    is_unfamiliar = not has_question or bool(guessed)
    if not (gaps or is_unfamiliar):
        return False
    shown = {turn.text for turn in conversation.turns} | conversation.templates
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
            if any(
                text not in shown and text not in data
                for text in _contents_in(value, is_wanted=run in gaps, takes_data=takes_data)
            )
        ]
        if keys:
            found = True
            _warn_of_key(run, min(keys))
    return found


def _lacks_content(run: Run) -> bool:
    if not run.spans or run.status != "success" or run.result_is_empty:
        return False
    if run.kind == "llm":
        return not (run.inputs and run.reply and (run.instructions or run.previous))
    return run.kind in ("tool", "retriever") and not (result_of(run) and (run.request or run.recorded_arguments()))


def _contents_in(value: Any, *, is_wanted: bool, takes_data: bool, depth: int = 0) -> Iterator[str]:
    """The sentences in a value. Where content is wanted, any text with a space or a quote in it may be that."""
    value = value.nested() if type(value) is IndexedEntry else decoded(value)
    if type(value) is str:
        signs = bool(depth) + (not _IDENTIFIER.fullmatch(value)) + takes_data if is_wanted else 0
        if has_sentence(value) or (signs > 1 and value not in HIDDEN):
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
