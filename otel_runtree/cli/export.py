"""`otel-runtree export`."""

from __future__ import annotations

import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, NoReturn

import click
from click.core import ParameterSource

from otel_runtree.analysis.diff import changes
from otel_runtree.analysis.diff.attempts import Side
from otel_runtree.analysis.diff.choices import CaseChoices
from otel_runtree.analysis.exports import atif, tables
from otel_runtree.analysis.exports.cases import case_lines
from otel_runtree.analysis.exports.chats import ChatWriter
from otel_runtree.analysis.exports.preferences import PairWriter
from otel_runtree.analysis.exports.runs import add_missing_keys
from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.item_reader import reads_paths
from otel_runtree.cli.matching import Matches, filters_items
from otel_runtree.cli.sides import compare_option, rule_options, two_sides, verdicts_of
from otel_runtree.cli.terminal import one_line, print_stderr, print_stderr_line
from otel_runtree.model.item import Item
from otel_runtree.model.jsontext import dumps, mend_surrogates
from otel_runtree.model.settings import resolve
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.pipeline.privacy.redact import Redactor
from otel_runtree.sinks.folder import file_name
from otel_runtree.sources.files.tables import NEEDS_PARQUET_EXTRA
from otel_runtree.storage.copies import record_copy
from otel_runtree.storage.files import open_output

_CHATS = ("openai-chat", "trl")
_ONLY_FOR: dict[str, Sequence[str]] = {
    "with_history": _CHATS,
    **dict.fromkeys(("agent", "parallel_calls"), (*_CHATS, "preference")),
    **dict.fromkeys(("question", "passes"), ("cases", "preference")),
    "sides": ("preference",),
}
# JSON allows these in a text, but some readers of JSON Lines end a line at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_TABLES: dict[str, Callable[[IO[bytes], str, Counter[str]], tables.Table]] = {
    "parquet": tables.ParquetTable,
    "csv": tables.CsvTable,
}


@click.command(
    cls=SectionedCommand,
    sections={
        "Main options": "--format --out --where --since",
        "For chats": "--agent --with-history --parallel-calls",
        "For cases and preferences": "--question --passes --compare",
    },
)
@click.option(
    "--format",
    "form",
    required=True,
    type=click.Choice([*_CHATS, "atif", "cases", "preference", *_TABLES]),
    help="What to write.",
)
@click.option(
    "--out",
    "target",
    type=click.Path(readable=False, allow_dash=True),
    help="The file to write in place of the standard output. For parquet and csv, the folder for the tables. "
    "For atif, a folder such as trajectories/ gets a file for each run.",
)
@click.option("--agent", metavar="NAME", help="Only this agent's chats.")
@click.option("--with-history", is_flag=True, help="Keep what a chat replays from earlier traces, as context.")
@click.option(
    "--parallel-calls",
    is_flag=True,
    help="For trl, keep each reply whole, with all of its calls. Not for the templates of gpt-oss and Llama.",
)
@compare_option
@rule_options
@filters_items
@reads_paths
def export(
    paths: tuple[str, ...],
    form: str,
    target: str | None,
    agent: str | None,
    with_history: bool,
    parallel_calls: bool,
    **given: Any,
) -> None:
    """Write runs as test cases, as a data set or as flat tables.

    PATHS are files or folders of items, or of anything else that `convert` reads, or - for the standard input.

    openai-chat and trl write a line for each agent's chat, and atif a line or a file for each run. cases writes a test
    case for each distinct task. parquet and csv write the tables items, runs, turns and scores. What a format cannot
    express is counted on the standard error.

    preference writes a better and a worse run of each case, for TRL. It takes two sides, as diff does.
    """
    out = None if target in (None, "-") else Path(target or "")
    is_folder = out is not None and (out.is_dir() or str(target).endswith(("/", os.sep)))
    _check_flags(form)
    _check_output(paths, form, out, is_folder=is_folder)
    losses = Counter[str]()
    if form == "preference":
        _export_preferences(paths, given, PairWriter(losses, agent=agent, whole_replies=parallel_calls), out, losses)
    matches = Matches(paths, given)
    agents: set[str] = set()

    def items() -> Iterator[Item]:
        for item in matches:
            add_missing_keys(item)
            agents.update(participant.id for participant in item.agents)
            yield item

    with _naming_write_errors(out):
        if out and form in _TABLES:
            summary = _write_tables(items(), form, out, losses)
        elif out and is_folder:
            summary = _write_trajectories(items(), out, losses)
        elif form == "cases":
            side, redactor = Side("", matches.index, matches.condition), Redactor(resolve(ItemSettings, given))
            summary = _write_lines(case_lines(side, verdicts_of([side], given), redactor.text, losses), "cases", out)
        elif form == "atif":
            summary = _write_lines((atif.trajectory(item, losses) for item in items()), "trajectories", out)
        else:
            writer = ChatWriter(
                losses, for_trl=form == "trl", agent=agent, with_history=with_history, whole_replies=parallel_calls
            )
            summary = _write_lines((line for item in items() for line in writer.lines(item)), "chats", out)
    _print_summary(summary, losses)
    record_copy("export", paths, out or "-")
    if agent is not None and agents and agent not in agents:
        raise click.ClickException(one_line(f"no run has the agent {agent!r}; they have {', '.join(sorted(agents))}"))
    sys.exit(1 if matches.has_failed else 0)


def _export_preferences(
    paths: tuple[str, ...], given: Mapping[str, Any], writer: PairWriter, out: Path | None, losses: Counter[str]
) -> NoReturn:
    a, b, has_failed = two_sides(paths, given)
    found, choices = changes.diff(a, b, verdicts_of([a, b], given)), CaseChoices(a, b, print_stderr_line)
    with _naming_write_errors(out):
        summary = _write_lines(writer.lines(found, choices), "pairs", out)
    _print_summary(summary, losses)
    record_copy("export", paths, out or "-")
    sys.exit(1 if has_failed or choices.has_failed else 0)


@contextmanager
def _naming_write_errors(out: Path | None) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # Click ends quietly when the reader has gone.
    except OSError as error:
        raise click.ClickException(
            f"cannot write to {out or 'the standard output'}: {error.strerror or error}"
        ) from None


def _print_summary(summary: str, losses: Counter[str]) -> None:
    for what, count in (+losses).items():
        print_stderr(f"{what}: {count:,}")
    print_stderr_line(summary)


def _check_flags(form: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        formats = _ONLY_FOR.get(option.name or "", [form])
        if form not in formats and context.get_parameter_source(option.name or "") is not ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} is only for --format {', '.join(formats)}")


def _check_output(paths: tuple[str, ...], form: str, out: Path | None, *, is_folder: bool) -> None:
    if form == "parquet" and not find_spec("pyarrow"):
        raise click.UsageError(f"--format parquet {NEEDS_PARQUET_EXTRA}")
    if form in _TABLES and (out is None or (not out.is_dir() and (out.exists() or out.suffix[1:] in _TABLES))):
        raise click.UsageError(f"--format {form} writes several tables, so it needs a folder, as in --out tables/")
    if out and form not in _TABLES:
        if is_folder and form != "atif":
            raise click.UsageError(f"--format {form} writes one file, and {out} is a folder")
        if any(out.resolve().is_relative_to(Path(path).resolve()) for path in paths if path != "-"):
            raise click.UsageError(f"{out} is an input or lies in one, where it would be read as runs; write elsewhere")


def _write_lines(lines: Iterable[object], noun: str, out: Path | None) -> str:
    count = 0
    with ExitStack() as stack:
        file = stack.enter_context(open_output(out)) if out else sys.stdout.buffer
        for line in lines:
            file.write(mend_surrogates(dumps(line)).translate(_LINE_BREAKS).encode() + b"\n")
            count += 1
        file.flush()
    return f"{noun} written to {out or 'the standard output'}: {count:,}"


def _write_trajectories(items: Iterable[Item], folder: Path, losses: Counter[str]) -> str:
    """Write a file for each run, since Harbor, which defines ATIF, loads only one trajectory from a file."""
    folder.mkdir(parents=True, exist_ok=True)
    taken: set[str] = set()
    for item in items:
        # Two ids may differ only in case, which some file systems ignore.
        names = (file_name(item.id if number == 1 else f"{item.id}-{number}") for number in itertools.count(1))
        name = next(name for name in names if name.lower() not in taken)
        taken.add(name.lower())
        with open_output(folder / name) as file:
            file.write(mend_surrogates(dumps(atif.trajectory(item, losses))).encode() + b"\n")
    return f"trajectories written to {folder}, one in each file: {len(taken):,}"


def _write_tables(items: Iterable[Item], form: str, folder: Path, losses: Counter[str]) -> str:
    counts = Counter(dict.fromkeys(tables.COLUMNS, 0))
    with ExitStack() as stack:
        # The stack unwinds backwards, so every table is finished and flushed before the first replaces an old one.
        files = {name: stack.enter_context(open_output(folder / f"{name}.{form}")) for name in tables.COLUMNS}
        writers = {}
        for name, file in files.items():
            stack.callback(file.flush)
            writers[name] = _TABLES[form](file, name, losses)
            stack.callback(writers[name].finish)
        for name, row in (pair for item in items for pair in tables.rows(item)):
            writers[name].add(row)
            counts[name] += 1
    return f"rows written to {folder}: " + ", ".join(f"{name}.{form} {count:,}" for name, count in counts.items())
