"""Fills the store from files, and reports what could not be read."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

from otel_runtree.dialects.scores import for_other_traces, placed_by_response
from otel_runtree.drivers.offline.inputs import TABLE_SUFFIXES, Input, has_suffix
from otel_runtree.drivers.offline.report import Report
from otel_runtree.drivers.offline.store import InputRecord, RecordStore
from otel_runtree.model.finished import KeptHeader
from otel_runtree.model.span import LogRecord, Record, Span, Unreadable
from otel_runtree.otlp.coding_sessions import RecordedSessions, has_derived_id, with_gemini_sessions
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.sources import transcripts
from otel_runtree.sources.files import lookalikes, read_file
from otel_runtree.sources.files.results import Batch, ReplacedTraces, TranscriptLines, UnsupportedFile
from otel_runtree.sources.langsmith import PostedRuns
from otel_runtree.sources.streams import CHUNK_BYTES, Content
from otel_runtree.storage import kept_spans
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
        self.langfuse_file: str | None = None
        """The last file with Langfuse's observations, if there is one."""
        self._sessions = RecordedSessions()
        # Events with a derived trace id wait here, since the trace that they belong to may be in a later file.
        self._unplaced = self._cleanup.enter_context(closing(RecordStore()))
        self._untraced_scores: list[LogRecord] = []
        self._bytes_read = 0
        self._total_bytes: int | None = None

    def load(self, inputs: Sequence[Input]) -> None:
        sizes = [_size(source) for source in inputs]
        self._total_bytes = None if None in sizes else sum(filter(None, sizes))
        self._store.late_scores = LateScores({kept_spans.items_folder(source.path) for source in inputs if source.path})
        with self._cleanup:
            for source in inputs:
                self._read_file(source)
            self._posted_runs.finish(posted := Decoded())
            self._add(Batch("LangSmith's batches", 0, posted))
            for group in self._unplaced.groups():
                logs = [log for log in self._unplaced.load(group) if type(log) is LogRecord]
                self._store.add(self._sessions.assign_trace_ids(logs), None)
            if self._transcripts:
                self._read_transcripts()
        self._place_untraced_scores()
        self._report_other_formats()

    def _place_untraced_scores(self) -> None:
        if scores := self._untraced_scores:
            store = self._store
            placed = placed_by_response(scores, (record for group in store.groups() for record in store.load(group)))
            store.add(placed, None)
            self._report.skipped["untraced_score"] += len(scores) - len(placed)

    def _read_file(self, source: Input) -> None:
        try:
            opened = source.open()
        except (OSError, ValueError) as error:
            self._report.error(Unreadable(source.name, getattr(error, "strerror", None) or str(error)))
            return
        with opened as file:
            content = Content(self._chunks(file))
            if not content.head and not content.error:
                self._report.notice(Unreadable(source.name, "it is empty"))
            self._read_content(source, content)

    def _report_other_formats(self) -> None:
        """A file of another format is only a notice if traces were found, and an error if nothing else was."""
        has_traces = self._store.record_count or self._report.has_items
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
            self._bytes_read += len(chunk)
            self._report.progress("reading", self._bytes_read, self._total_bytes)
            yield chunk

    def _read_content(self, source: Input, content: Content) -> None:
        before, other_signals, errors = self._store.record_count + self._unplaced.record_count, 0, 0
        kept: KeptHeader | None = None
        for result in read_file(source.name, content, self._posted_runs, source.path):
            match result:
                case KeptHeader():
                    self._store.add([kept := result], None)
                case Batch() if kept and _is_of(kept, result.decoded):
                    # These records were placed in their traces before they were kept, and must not be moved again.
                    self._store.add(result.decoded.records, result.size, kept.id)
                case Batch():
                    self._add(result)
                    other_signals += result.decoded.other_signals
                    self.langfuse_file = source.name if result.decoded.observations else self.langfuse_file
                case ReplacedTraces():
                    self._store.left_out |= result.trace_ids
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
        if other_signals and self._store.record_count + self._unplaced.record_count == before:
            self._other_formats.append(Unreadable(source.name, f"it looks like {lookalikes.METRICS}"))
        else:
            self._report.skipped["other_signal"] += other_signals

    def _report_other_format(self, source: Input, unsupported: UnsupportedFile) -> None:
        cause = f"it looks like {unsupported.looks_like}"
        is_table = source.path and has_suffix(source.path, TABLE_SUFFIXES)
        if not source.is_named and (unsupported.is_valid_json or is_table):
            self._other_formats.append(Unreadable(source.name, cause))
        else:
            self._report.error(Unreadable(source.name, f"{cause}; {lookalikes.WE_READ}"))

    def _add(self, batch: Batch) -> None:
        decoded = batch.decoded
        placed: list[Record] = []
        unplaced: list[Record] = []
        for record in with_gemini_sessions(decoded.records):
            self._sessions.note(record, is_derived := has_derived_id(record))
            (unplaced if is_derived else placed).append(record)
        self._store.add([*placed, *for_other_traces(decoded.records), *decoded.items], batch.size)
        if unplaced:
            self._unplaced.add(unplaced, None)
        self._report.skipped["untraced_log"] += decoded.untraced - len(decoded.untraced_scores)
        self._untraced_scores += decoded.untraced_scores
        if not decoded.rejected:
            return
        # A span that has lost its trace id, among spans that are all of one trace, was most likely of that trace.
        traces = {record.trace_id for record in decoded.records}
        likely_trace_id = traces.pop() if len(traces) == 1 else None
        for loss in decoded.rejected:
            if trace_id := loss.trace_id or likely_trace_id:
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
        records = transcripts.read(self._transcripts)
        while batch := list(itertools.islice(records, _TRANSCRIPT_BATCH)):
            kept: list[InputRecord] = []
            for record in batch:
                if isinstance(record, Unreadable):
                    self._report.error(record)
                    # An item's warning names the file, but not the folders of whoever converted it.
                    if record.trace_id:
                        kept.append(Unreadable(Path(record.place).name, record.cause, record.trace_id))
                    continue
                if isinstance(record, Span) and not record.parent_id:
                    self._leave_out_telemetry(record)
                kept.append(record)
            self._store.add(kept, None)

    def _leave_out_telemetry(self, session: Span) -> None:
        """A transcript has all that the session's telemetry has. Keeping both would count each call twice."""
        traces = self._sessions.traces_of(session.attributes["gen_ai.conversation.id"], session.end_ns or 0)
        self._store.left_out |= traces
        self._report.skipped["has_transcript"] += bool(traces)


def _is_of(kept: KeptHeader, decoded: Decoded) -> bool:
    """False for a request that is damaged, or that follows the kept spans only because files were joined."""
    trace_ids = {record.trace_id for record in decoded.records}
    return bool(trace_ids) and trace_ids <= kept.traces.keys() and not decoded.rejected


def _size(source: Input) -> int | None:
    try:
        return source.path.stat().st_size if source.path and source.path.is_file() else None
    except OSError:
        return None
