"""Fills the store from files, and reports what could not be read."""

from __future__ import annotations

import itertools
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import IO

from otel_runtree.dialects.scores import for_other_traces, placed_by_response
from otel_runtree.drivers.offline.inputs import TABLE_SUFFIXES, Input, has_suffix
from otel_runtree.drivers.offline.report import Report
from otel_runtree.drivers.offline.store import RecordStore
from otel_runtree.model.span import LogRecord, Record, Span, Unreadable
from otel_runtree.otlp.coding_sessions import RecordedSessions, has_derived_id, with_gemini_sessions
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.sources import transcripts
from otel_runtree.sources.files import lookalikes, read_file
from otel_runtree.sources.files.results import Batch, TranscriptLines, UnsupportedFile
from otel_runtree.sources.langsmith import PostedRuns
from otel_runtree.sources.streams import CHUNK_BYTES, Content
from otel_runtree.storage.late_scores import LateScores

# Past these numbers, problems are counted and not listed, so that they do not flood the terminal.
_MAX_ERRORS_LISTED, _MAX_OTHER_FORMATS_LISTED = 100, 3
# Transcripts are stored in batches of this many records, so that the store can spill to disk in between.
_TRANSCRIPT_BATCH = 256


class FileLoader:
    def __init__(self, store: RecordStore, report: Report) -> None:
        self._store, self._report, self._cleanup = store, report, ExitStack()
        self._transcripts: list[Path] = []
        self._other_formats: list[Unreadable] = []
        self._posted_runs = PostedRuns()
        self.file_of_observations: str | None = None
        """The last file with Langfuse's observations, if there is one."""
        self._sessions = RecordedSessions()
        # Events with a derived trace id wait here, since the trace that they belong to may be in a later file.
        self._unplaced = self._cleanup.enter_context(closing(RecordStore()))
        self._untraced_scores: list[LogRecord] = []
        self._done = 0
        self._total: int | None = None

    def load(self, inputs: Sequence[Input]) -> None:
        sizes = [_size(source) for source in inputs]
        self._total = None if None in sizes else sum(filter(None, sizes))
        self._store.late_scores = LateScores({source.path.parent for source in inputs if source.path})
        with self._cleanup:
            for source in inputs:
                self._read_file(source)
            self._posted_runs.finish(posted := Decoded())
            self._add(Batch("LangSmith's batches", 0, posted))
            for group in self._unplaced.groups():
                logs = [log for log in self._unplaced.load(group) if type(log) is LogRecord]
                self._store.add(self._sessions.placed(logs), None)
            if self._transcripts:
                self._read_transcripts()
        self._place_untraced_scores()
        self._report_other_formats()

    def _place_untraced_scores(self) -> None:
        if scores := self._untraced_scores:
            store = self._store
            placed = placed_by_response(scores, (entry for group in store.groups() for entry in store.load(group)))
            store.add(placed, None)
            self._report.skipped["untraced_score"] += len(scores) - len(placed)

    def _read_file(self, source: Input) -> None:
        try:
            opened = nullcontext(sys.stdin.buffer) if source.path is None else source.path.open("rb", buffering=0)
        except (OSError, ValueError) as error:
            self._report.error(Unreadable(source.name, getattr(error, "strerror", None) or str(error)))
            return
        with opened as file:
            self._read_content(source, Content(self._chunks(file)))

    def _report_other_formats(self) -> None:
        """A file of another format is only a notice if traces were found, and an error if nothing else was."""
        has_traces = self._store.entries or self._report.has_items
        if has_traces and len(self._other_formats) > _MAX_OTHER_FORMATS_LISTED:
            self._report.skipped["other_kind"] += len(self._other_formats)
            return
        for file in self._other_formats:
            if has_traces:
                self._report.notice(Unreadable(file.place, f"passed over, since {file.cause}"))
            else:
                self._report.error(Unreadable(file.place, f"{file.cause}; {lookalikes.WE_READ}"))

    def _chunks(self, file: IO[bytes]) -> Iterator[bytes]:
        while chunk := file.read(CHUNK_BYTES):
            self._done += len(chunk)
            self._report.progress("reading", self._done, self._total)
            yield chunk

    def _read_content(self, source: Input, content: Content) -> None:
        if not content.head and not content.fault:
            self._report.notice(Unreadable(source.name, "it is empty"))
        before, other_signals, errors = self._store.entries + self._unplaced.entries, 0, 0
        for result in read_file(source.name, content, self._posted_runs):
            match result:
                case Batch():
                    self._add(result)
                    other_signals += result.found.other_signals
                    self.file_of_observations = source.name if result.found.observations else self.file_of_observations
                case TranscriptLines():
                    self._transcripts.append(self._transcript_file(source, content, result))
                case UnsupportedFile():
                    self._report_other_format(source, result)
                case Unreadable():
                    if (errors := errors + 1) <= _MAX_ERRORS_LISTED:
                        self._report.error(result)
        if errors > _MAX_ERRORS_LISTED:
            self._report.error(
                Unreadable(source.name, f"{errors - _MAX_ERRORS_LISTED:,} more places could not be read")
            )
        if other_signals and self._store.entries + self._unplaced.entries == before:
            self._other_formats.append(Unreadable(source.name, f"it looks like {lookalikes.METRICS}"))
        else:
            self._report.skipped["other_signal"] += other_signals

    def _report_other_format(self, source: Input, foreign: UnsupportedFile) -> None:
        cause = f"it looks like {foreign.looks_like}"
        if source.path and not source.is_named and (foreign.is_valid_json or has_suffix(source.path, TABLE_SUFFIXES)):
            self._other_formats.append(Unreadable(source.name, cause))
        else:
            self._report.error(Unreadable(source.name, f"{cause}; {lookalikes.WE_READ}"))

    def _add(self, batch: Batch) -> None:
        found = batch.found
        placed: list[Record] = []
        unplaced: list[Record] = []
        for record in with_gemini_sessions(found.records):
            self._sessions.note(record, is_derived := has_derived_id(record))
            (unplaced if is_derived else placed).append(record)
        self._store.add([*placed, *for_other_traces(found.records), *found.items], batch.size)
        if unplaced:
            self._unplaced.add(unplaced, None)
        self._report.skipped["untraced_log"] += found.untraced - len(found.untraced_scores)
        self._untraced_scores += found.untraced_scores
        if not found.rejected:
            return
        # A span that has lost its trace id, among spans that are all of one trace, was most likely of that trace.
        traces = {record.trace_id for record in found.records}
        likely = traces.pop() if len(traces) == 1 else None
        for loss in found.rejected:
            if trace_id := loss.trace_id or likely:
                self._store.add([Unreadable(loss.place, loss.cause, trace_id)], 0)
            report = self._report.notice if loss.trace_id else self._report.error
            report(Unreadable(batch.place, f"{loss.place} was left out: {loss.cause}"))

    def _transcript_file(self, source: Input, content: Content, transcript: TranscriptLines) -> Path:
        """The transcript readers open files by name, so a pipe or a file in another encoding is copied for them."""
        path = source.path
        is_plain = not content.is_recoded and path and content.is_compressed == (path.suffix in (".gz", ".zst"))
        if path and is_plain and path.is_file():
            return path
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        copy = folder / f"{path.name.partition('.')[0] if path else 'stdin'}.jsonl"
        with copy.open("wb") as file:
            file.writelines(transcript.lines)
        return copy

    def _read_transcripts(self) -> None:
        entries = transcripts.read(self._transcripts)
        while batch := list(itertools.islice(entries, _TRANSCRIPT_BATCH)):
            for loss in batch:
                if isinstance(loss, Unreadable):
                    self._report.error(loss)
            for session in (one for one in batch if isinstance(one, Span) and not one.parent_id):
                self._leave_out_telemetry(session)
            # An item's warning names the file, but not the folders of whoever converted it.
            kept = [
                Unreadable(Path(one.place).name, one.cause, one.trace_id) if isinstance(one, Unreadable) else one
                for one in batch
                if one.trace_id
            ]
            self._store.add(kept, None)

    def _leave_out_telemetry(self, session: Span) -> None:
        """A transcript has all that the session's telemetry has, and more. Both would count each call twice."""
        traces = self._sessions.traces_of(session.attributes["gen_ai.conversation.id"], session.end_ns or 0)
        self._store.left_out |= traces
        self._report.skipped["has_transcript"] += bool(traces)


def _size(source: Input) -> int | None:
    try:
        return source.path.stat().st_size if source.path and source.path.is_file() else None
    except OSError:
        return None
