"""Each failure's text, and which failures only repeat one from further down."""

from __future__ import annotations

from otel_runtree.dialects.failure import without_frames
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.results import result_of
from otel_runtree.tree.run import Run
from otel_runtree.tree.search import MAX_CANDIDATES, warn_of_limit
from otel_runtree.tree.wording import restates


def describe_failures(tree: Tree) -> None:
    # The failure texts beneath each run. None stands for texts that were dropped at the search limit.
    beneath: dict[Run, set[str | None]] = {}
    for run in reversed(tree.runs):
        request = run.request
        flagged = (run.result and run.result.failed) or (request and request.result and request.result.failed)
        if (flagged or (run.kind == "agent" and _never_recovered(run))) and not run.is_paused:
            run.status = "error"
        if run.status != "error" and run not in beneath:
            continue
        texts = beneath.pop(run, set())
        if run.status == "error":
            result = result_of(run)
            run.error = run.exception or (result and without_frames(result.text)) or run.status_message
            run.repeats_failure = any(text is not None and _repeats(run.error, text) for text in texts)
            if None in texts and not run.repeats_failure:
                warn_of_limit(run)
            # Each text is compared with the nearest failure above it. A limited number are passed further up, so
            # that a deep chain of failures takes linear time.
            texts = texts if len(texts) <= MAX_CANDIDATES else {None}
            texts.update(() if run.is_transport else [run.error])
        if texts and run.parent:
            smaller, beneath[run.parent] = sorted((texts, beneath.get(run.parent, set())), key=len)
            beneath[run.parent] |= smaller


def _never_recovered(run: Run) -> bool:
    if not any(facts.ends_with_last_call for facts in run.spans):
        return False
    last = max((member for member in run.members if member.kind == "llm"), key=lambda llm: llm.end, default=None)
    return last is not None and last.status == "error"


def _repeats(error: str, inner: str) -> bool:
    return not error or restates(error, inner) or restates(inner, error)
