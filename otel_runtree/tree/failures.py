"""Each failure's text, and which failures only repeat one from further down."""

from __future__ import annotations

from otel_runtree.dialects.failure import without_frames
from otel_runtree.dialects.message import Message
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.run import Run
from otel_runtree.tree.search import MAX_CANDIDATES, warn_of_limit
from otel_runtree.tree.wording import is_dump, restates


def describe_failures(tree: Tree) -> None:
    # The failure texts beneath each run. None stands for texts that were let go.
    beneath: dict[Run, set[str | None]] = {}
    for run in reversed(tree.runs):
        request = run.request
        flagged = (run.result and run.result.failed) or (request and request.result and request.result.failed)
        if flagged and not run.is_paused:
            run.status = "error"
        texts = beneath.pop(run, set())
        if run.status == "error":
            result = result_of(run)
            run.error = run.exception or (result and without_frames(result.text)) or run.status_message
            run.repeats_failure = any(text is not None and _repeats(run.error, text) for text in texts)
            if None in texts and not run.repeats_failure:
                warn_of_limit(run)
            # Every text meets the nearest failure above it. Only so many go further, which keeps a deep chain linear.
            texts = texts if len(texts) <= MAX_CANDIDATES else {None}
            texts.update(() if run.is_transport else [run.error])
        if texts and run.parent:
            smaller, beneath[run.parent] = sorted((texts, beneath.get(run.parent, set())), key=len)
            beneath[run.parent] |= smaller


def _repeats(error: str, inner: str) -> bool:
    return not error or restates(error, inner) or restates(inner, error)


def result_of(run: Run) -> Message | None:
    """What a call gave back: its span's copy, unless that is a dump and the model was given something plainer."""
    own, read = run.result, run.request.result if run.request else None
    if not (own and own.text):
        return read or own
    if read and read.text and read.text != own.text and is_dump(own.text) and not is_dump(read.text):
        return read
    return own


def whole_text(run: Run, result: Message) -> str:
    """An object with one key such as `result` is the tool's own data, unless something shows it to be an envelope."""
    if not result.verbatim or run.kind == "agent":
        return result.text
    request = run.request
    copies = (run.result, request.result if request else None)
    is_bare_elsewhere = any(copy and not copy.verbatim and copy.text == result.text for copy in copies)
    witnesses = [
        *run.spans,
        *(request.read_by.spans if request and request.read_by and request.result and request.result.verbatim else ()),
    ]
    return result.text if is_bare_elsewhere or any(facts.wraps_results for facts in witnesses) else result.verbatim
