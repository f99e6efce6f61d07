"""Each failure's text, and which failures only repeat one from further down."""

from __future__ import annotations

from otel_runtree.dialects.failure import without_frames
from otel_runtree.dialects.message import Message
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.run import Run
from otel_runtree.tree.search import bounded
from otel_runtree.tree.wording import is_dump, restates


def describe_failures(tree: Tree) -> None:
    # The failure texts beneath each run, as ordered sets.
    beneath: dict[Run, dict[str, None]] = {}
    for run in reversed(tree.runs):
        request = run.request
        flagged = (run.result and run.result.failed) or (request and request.result and request.result.failed)
        if flagged and not run.is_paused:
            run.status = "error"
        texts = beneath.pop(run, {})
        if run.status == "error":
            result = result_of(run)
            run.error = run.exception or (result and without_frames(result.text)) or run.status_message
            run.repeats_failure = run.error in texts or any(
                not run.error or restates(run.error, text) or restates(text, run.error) for text in bounded(run, texts)
            )
            if not run.is_transport:
                texts[run.error] = None
        if texts and run.parent:
            # Adding the smaller set to the larger keeps a deep chain of failures linear.
            smaller, larger = sorted((texts, beneath.get(run.parent, {})), key=len)
            larger |= smaller
            beneath[run.parent] = larger


def result_of(run: Run) -> Message | None:
    """What a call gave back: its span's copy, unless that is a dump and the model was given something plainer."""
    own, read = run.result, run.request.result if run.request else None
    if not (own and own.text):
        return read or own
    if read and read.text and read.text != own.text and is_dump(own.text) and not is_dump(read.text):
        return read
    return own
