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
from otel_runtree.cli.demo_traffic import BOOKING_FAILURES, FIXED_VERSION, LOOP_EVERY, VERSIONS, fixed_trip, trips
from otel_runtree.cli.drawing import ItemPrinter
from otel_runtree.cli.progress import ProgressLine
from otel_runtree.cli.terminal import counted
from otel_runtree.drivers.case_file import cases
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
@click.option(
    "--cases",
    "case_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"Play these cases, exported from the runs of --runs, with version {FIXED_VERSION}, which fixes some faults.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Another seed gives other runs for --runs.")
@click.option("--to", metavar="TARGET", multiple=True, help="Also deliver to this target, such as a tracing backend.")
def demo(folder: Path, runs: int | None, case_file: Path | None, seed: int, to: tuple[str, ...]) -> None:
    """Run a scripted agent, to have runs to try the other commands on.

    It runs three times, and its items go to FOLDER (runs/). The spans come from the real OpenTelemetry SDK. No key and
    no network are needed.
    """
    collected, place = _Collected(), shlex.quote(f"{folder}/")
    if case_file:
        if runs:
            raise click.UsageError("give either --runs or --cases")
        _play_cases([folder, collected, *to], case_file, seed)
        collected.check(folder)
        click.echo(
            f"Played {counted(len(collected.ids), 'case')} with version {FIXED_VERSION}, and wrote the runs to {place}."
        )
        return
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
        f"Wrote {counted(len(collected.ids), 'run')} to {place}. Among the planted "
        f"faults, book_hotel fails {BOOKING_FAILURES[new]:.0%} of the time in version {new},\nup from "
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
        provider = _seeded_provider(version, rng)
        with _attached(provider, targets):
            runner = ScriptRunner(provider.get_tracer("otel_runtree.demo"), rng)
            for number, trip in its_trips:
                runner.run(trip.script, start + int((number + rng.random()) * _PERIOD / count))
                if not (number + 1) % _RUNS_BETWEEN_FLUSHES:
                    if not provider.force_flush():
                        raise click.ClickException("stopped, because a target is not taking the items")
                    progress.show("running", number, count)
    progress.clear()


def _play_cases(targets: Sequence[Target], case_file: Path, seed: int) -> None:
    rng = random.Random(f"{FIXED_VERSION} {seed}")
    try:
        to_play = cases(case_file)
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    scripts = {}
    for case in to_play:
        if not (script := fixed_trip("\n".join(case.user_messages), rng)):
            raise click.ClickException(f"the scripted agent knows only the tasks of `demo --runs`, and not case {case}")
        scripts[case] = script
    # With the plain seed, these runs would overwrite those that the cases were made from, or those of other cases.
    provider = _seeded_provider(FIXED_VERSION, random.Random(f"{seed} {[case.id for case in to_play]}"))
    with _attached(provider, targets):
        runner = ScriptRunner(provider.get_tracer("otel_runtree.demo"), rng)
        for case, script in scripts.items():
            with case:
                runner.run(script, time.time_ns() - _PLAIN_GAP)


def _seeded_provider(version: str, rng: random.Random) -> TracerProvider:
    resource = Resource({**_SERVICE, "service.version": version})
    return TracerProvider(ALWAYS_ON, resource, id_generator=_SeededIds(rng))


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
