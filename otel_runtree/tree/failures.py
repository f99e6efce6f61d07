"""Each failure's text, and which failures only repeat one from further down."""

from __future__ import annotations

from otel_runtree.dialects.failure import without_frames
from otel_runtree.dialects.message import Message
from otel_runtree.dialects.run import Run
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.wording import is_dump, restates

_REMEMBERED = 8


def settle_failures(tree: Tree) -> None:
    beneath: dict[Run, list[str]] = {}
    for run in reversed(tree.runs):
        request = run.request
        flagged = (run.result and run.result.failed) or (request and request.result and request.result.failed)
        if flagged and not run.paused:
            run.status = "error"
        texts = beneath.pop(run, None)
        if run.status == "error":
            result = result_of(run)
            run.error = run.exception or (result and without_frames(result.text)) or run.status_message
            run.echoes = any(
                not run.error or restates(run.error, text) or restates(text, run.error) for text in texts or ()
            )
            if not (run.wrapper and run.kind == "chain" and run.is_in_call):
                texts = [run.error, *(texts or ())]
        if texts and run.parent:
            beneath[run.parent] = [*beneath.get(run.parent, ()), *texts][:_REMEMBERED]


def result_of(run: Run) -> Message | None:
    """What a call gave back: its span's copy, unless that is a dump and the model was given something plainer."""
    own, read = run.result, run.request.result if run.request else None
    if not (own and own.text):
        return read or own
    if read and read.text and read.text != own.text and is_dump(own.text) and not is_dump(read.text):
        return read
    return own
