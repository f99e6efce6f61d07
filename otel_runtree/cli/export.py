"""`otel-runtree export`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import click

from otel_runtree.analysis.exports import atif, tables
from otel_runtree.analysis.exports.chats import ChatWriter
from otel_runtree.analysis.exports.runs import add_missing_keys
from otel_runtree.cli.item_reader import reads_paths
from otel_runtree.cli.matching import Matches, filters_items
from otel_runtree.cli.terminal import one_line, print_stderr, print_stderr_line
from otel_runtree.model.item import Item
from otel_runtree.model.jsontext import dumps, mend_surrogates
from otel_runtree.sources.files.tables import NEEDS_PARQUET_EXTRA
from otel_runtree.storage.files import replacing

_CHATS = ("openai-chat", "trl")
# JSON allows these in a text, but some readers of JSON Lines end a line at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_TABLES: dict[str, Callable[[IO[bytes], str, Counter[str]], tables.Table]] = {
    "parquet": tables.ParquetTable,
    "csv": tables.CsvTable,
}


@click.command()
@click.option("--format", "form", required=True, type=click.Choice([*_CHATS, "atif", *_TABLES]), help="What to write.")
@click.option(
    "--out",
    type=click.Path(path_type=Path, readable=False, allow_dash=True),
    help="The file to write in place of the standard output. For parquet and csv, the folder for the tables.",
)
@click.option("--agent", metavar="NAME", help="Only this agent's chats.")
@click.option("--with-history", is_flag=True, help="Keep what a chat replays from earlier traces, as context.")
@filters_items
@reads_paths
def export(
    paths: tuple[str, ...], form: str, out: Path | None, agent: str | None, with_history: bool, **given: Any
) -> None:
    """Write runs as a data set or as flat tables.

    PATHS are files or folders of items, or of anything else that `convert` reads, or - for the standard input.

    openai-chat and trl write a line for each agent's chat, and atif one for each run. parquet and csv write the tables
    items, runs, turns and scores. What a format cannot express is counted on the standard error.
    """
    out = None if out == Path("-") else out
    _check_options(paths, form, out, has_chat_options=agent is not None or with_history)
    matches, losses = Matches(paths, given), Counter[str]()
    agents: set[str] = set()

    def items() -> Iterator[Item]:
        for item in matches:
            add_missing_keys(item)
            agents.update(participant.id for participant in item.agents)
            yield item

    try:
        if out and form in _TABLES:
            summary = _write_tables(items(), form, out, losses)
        elif form == "atif":
            summary = _write_lines((atif.trajectory(item, losses) for item in items()), "trajectories", out)
        else:
            writer = ChatWriter(losses, for_trl=form == "trl", agent=agent, with_history=with_history)
            summary = _write_lines((line for item in items() for line in writer.lines(item)), "chats", out)
    except BrokenPipeError:
        raise  # Click ends quietly when the reader has gone.
    except OSError as error:
        raise click.ClickException(
            f"cannot write to {out or 'the standard output'}: {error.strerror or error}"
        ) from None
    for what, count in (+losses).items():
        print_stderr(f"{what}: {count:,}")
    print_stderr_line(summary)
    if agent is not None and agents and agent not in agents:
        raise click.ClickException(one_line(f"no run has the agent {agent!r}; they have {', '.join(sorted(agents))}"))
    sys.exit(1 if matches.has_failed else 0)


def _check_options(paths: tuple[str, ...], form: str, out: Path | None, *, has_chat_options: bool) -> None:
    if has_chat_options and form not in _CHATS:
        raise click.UsageError("--agent and --with-history are for the formats openai-chat and trl")
    if form == "parquet" and not find_spec("pyarrow"):
        raise click.UsageError(f"--format parquet {NEEDS_PARQUET_EXTRA}")
    if form in _TABLES and (out is None or (not out.is_dir() and (out.exists() or out.suffix[1:] in _TABLES))):
        raise click.UsageError(f"--format {form} writes several tables, so it needs a folder, as in --out tables/")
    if out and form not in _TABLES:
        if out.is_dir():
            raise click.UsageError(f"--format {form} writes one file, and {out} is a folder")
        if any(out.resolve().is_relative_to(Path(path).resolve()) for path in paths if path != "-"):
            raise click.UsageError(f"{out} is an input or lies in one, where it would be read as runs; write elsewhere")


def _write_lines(lines: Iterable[object], noun: str, out: Path | None) -> str:
    count = 0
    with ExitStack() as stack:
        file = stack.enter_context(_replacing(out)) if out else sys.stdout.buffer
        for line in lines:
            file.write(mend_surrogates(dumps(line)).translate(_LINE_BREAKS).encode() + b"\n")
            count += 1
        file.flush()
    return f"{noun} written to {out or 'the standard output'}: {count:,}"


def _write_tables(items: Iterable[Item], form: str, folder: Path, losses: Counter[str]) -> str:
    counts = Counter(dict.fromkeys(tables.COLUMNS, 0))
    with ExitStack() as stack:
        writers = {}
        for name in tables.COLUMNS:
            writers[name] = _TABLES[form](stack.enter_context(_replacing(folder / f"{name}.{form}")), name, losses)
            stack.callback(writers[name].finish)
        for name, row in (pair for item in items for pair in tables.rows(item)):
            writers[name].add(row)
            counts[name] += 1
    return f"rows written to {folder}: " + ", ".join(f"{name}.{form} {count:,}" for name, count in counts.items())


def _replacing(path: Path) -> AbstractContextManager[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole. A pipe or a device is written to directly."""
    return path.open("wb") if path.exists() and not path.is_file() else replacing(path.resolve())
