"""`otel-runtree demo`."""

from __future__ import annotations

import json
import random
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import click
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from otel_runtree.cli.demo_agent import TRIPS, ScriptRunner
from otel_runtree.cli.demo_traffic import BOOKING_FAILURES, LOOP_EVERY, VERSIONS, trips
from otel_runtree.cli.drawing import ItemPrinter
from otel_runtree.cli.progress import ProgressLine
from otel_runtree.cli.terminal import counted
from otel_runtree.drivers.inprocess.processor import RunTreeSpanProcessor
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.sinks.folder import file_name
from otel_runtree.sinks.targets import Target

_SERVICE = {"service.name": "trip-planner"}
_SECOND = 10**9
# The three plain runs are a minute apart. Many runs are spread over two weeks, one for each version.
_PLAIN_GAP, _PERIOD = 60 * _SECOND, 14 * 24 * 3600 * _SECOND
# The script does not wait for a model, so it must wait for the processor, whose queue would overflow.
_RUNS_BETWEEN_FLUSHES = 50


class _Collected:
    """The id of every item, and the first few items."""

    def __init__(self) -> None:
        self.ids: set[str] = set()
        self.items: list[Item] = []

    def write(self, trace: FinishedTrace) -> None:
        if trace.item.id not in self.ids and len(self.items) < len(TRIPS):
            self.items.append(trace.item)
        self.ids.add(trace.item.id)

    def check(self, folder: Path) -> None:
        if not self.ids:
            raise click.ClickException("no item was made; an OTEL_* variable may have turned tracing or sampling off")
        if not all((folder / file_name(item_id)).is_file() for item_id in self.ids):
            raise click.ClickException(f"cannot write to {folder}")


class _SeededIds(IdGenerator):
    """Ids from a seed, so that the same command overwrites its files instead of adding more."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng

    def generate_span_id(self) -> int:
        return self._rng.randrange(1, 2**64)

    def generate_trace_id(self) -> int:
        return self._rng.randrange(1, 2**128)


@click.command()
@click.argument("folder", default="runs", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--runs",
    type=click.IntRange(1),
    help="Write this many varied runs of two versions instead, with a regression and some loops to find.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Another seed gives other runs for --runs.")
@click.option("--to", metavar="TARGET", multiple=True, help="Also deliver to this target, such as a tracing backend.")
def demo(folder: Path, runs: int | None, seed: int, to: tuple[str, ...]) -> None:
    """Run a scripted agent, to have runs to try the other commands on.

    It runs three times, and its items go to FOLDER (runs/). The spans come from the real OpenTelemetry SDK. No key and
    no network are needed.
    """
    collected, place = _Collected(), shlex.quote(f"{folder}/")
    if runs is None:
        _run_plain([folder, collected, *to])
        collected.check(folder)
        printer = ItemPrinter()
        for item in sorted(collected.items, key=lambda item: item.started_at or ""):
            printer.draw(item, turns=item.task_description == TRIPS[-1].task)
        click.echo(f"\nWrote {len(collected.ids)} runs to {place}. Next:\n")
        _print_commands(
            [
                (f"show {place}", "print each tree and its turns"),
                (f"view {place}", "browse them, in a page that follows the folder"),
                (f"annotate {place}", "label them in Potato"),
                ("demo many/ --runs 300", "write enough runs to try stats and select"),
            ]
        )
        click.echo(f"\nIn your own agent:\n\n  import otel_runtree\n  otel_runtree.attach({json.dumps(f'{folder}/')})")
        return
    _run_many([folder, collected, *to], runs, seed)
    collected.check(folder)
    old, new = VERSIONS
    click.echo(
        f"Wrote {counted(len(collected.ids), 'run')} to {place}. Two faults are "
        f"planted: book_hotel fails {BOOKING_FAILURES[new]:.0%} of the time in version {new},\nup from "
        f"{BOOKING_FAILURES[old]:.0%} in {old}, and one run in {LOOP_EVERY} goes round in circles. Find them:\n"
    )
    _print_commands(
        [
            (f"stats {place}", "failures, cost, time and signals"),
            (f"stats {place} --compare {old} {new}", "what changed by more than chance"),
            (f"select {place} -n 30 --to review/", "the runs most worth a look"),
            ("view review/", "read them, each with its reason"),
        ]
    )


def _run_plain(targets: Sequence[Target]) -> None:
    provider = TracerProvider(ALWAYS_ON, Resource(_SERVICE))
    with _attached(provider, targets):
        runner = ScriptRunner(provider.get_tracer("otel_runtree.demo"), random.Random())
        for number, trip in enumerate(TRIPS):
            runner.run(trip, time.time_ns() - (len(TRIPS) - number) * _PLAIN_GAP)


def _run_many(targets: Sequence[Target], count: int, seed: int) -> None:
    rng, progress = random.Random(seed), ProgressLine()
    start = time.time_ns() - _PERIOD - _PLAIN_GAP
    for version, its_trips in groupby(enumerate(trips(count, rng)), lambda pair: pair[1].version):
        resource = Resource({**_SERVICE, "service.version": version})
        provider = TracerProvider(ALWAYS_ON, resource, id_generator=_SeededIds(rng))
        with _attached(provider, targets):
            runner = ScriptRunner(provider.get_tracer("otel_runtree.demo"), rng)
            for number, trip in its_trips:
                runner.run(trip.script, start + int((number + rng.random()) * _PERIOD / count))
                if not (number + 1) % _RUNS_BETWEEN_FLUSHES:
                    if not provider.force_flush():
                        raise click.ClickException("stopped, because a target is not taking the items")
                    progress.show("running", number, count)
    progress.clear()


@contextmanager
def _attached(provider: TracerProvider, targets: Sequence[Target]) -> Iterator[None]:
    """Attach a processor, and fail if a target did not take every item. Only the processor's counts can tell that."""
    processor = RunTreeSpanProcessor(*targets)
    provider.add_span_processor(processor)
    try:
        yield
    finally:
        provider.shutdown()
    for outcome, _, target in (name.partition(".") for name in processor.stats()):
        if outcome in ("refused", "undelivered"):
            raise click.ClickException(f"cannot write to {target}")


def _print_commands(commands: Sequence[tuple[str, str]]) -> None:
    width = max(len(command) for command, _ in commands)
    for command, purpose in commands:
        click.echo(f"  otel-runtree {command:{width}}  # {purpose}")
