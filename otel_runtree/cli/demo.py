"""`otel-runtree demo`."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

import click
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from otel_runtree.cli.drawing import ItemPrinter
from otel_runtree.demo_agent import TRIPS, run_trip
from otel_runtree.finished import FinishedTrace
from otel_runtree.inprocess.processor import RunTreeSpanProcessor
from otel_runtree.item import Item
from otel_runtree.sinks.folder import file_name

_NEXT = (
    ("show", "print each tree and its turns"),
    ("view", "browse them, in a page that follows the folder"),
    ("annotate", "label them in Potato"),
)


class _Collected:
    def __init__(self) -> None:
        self.items: dict[str, Item] = {}

    def write(self, trace: FinishedTrace) -> None:
        self.items[trace.item.id] = trace.item


@click.command()
@click.argument("folder", default="runs", type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path) -> None:
    """Run a scripted agent twice, and write its items to FOLDER (runs/).

    The spans come from the real OpenTelemetry SDK. No key and no network are needed.
    """
    collected = _Collected()
    provider = TracerProvider(ALWAYS_ON, Resource({"service.name": "trip-planner"}))
    provider.add_span_processor(RunTreeSpanProcessor(folder, collected))
    for trip in TRIPS:
        run_trip(provider.get_tracer("otel_runtree.demo"), trip)
    provider.shutdown()

    items = sorted(collected.items.values(), key=lambda item: item.started_at or "")
    if not items:
        raise click.ClickException("no item was made; an OTEL_* variable may have turned tracing or sampling off")
    if not all((folder / file_name(item.id)).is_file() for item in items):
        raise click.ClickException(f"cannot write to {folder}")
    printer = ItemPrinter()
    for item in items:
        printer.draw(item, turns=item is items[-1])
    place = shlex.quote(f"{folder}/")
    click.echo(f"\nWrote {len(items)} runs to {place}. Next:\n")
    for command, purpose in _NEXT:
        click.echo(f"  otel-runtree {f'{command} {place}':{len(place) + 10}} # {purpose}")
    click.echo(f"\nIn your own agent:\n\n  import otel_runtree\n  otel_runtree.attach({json.dumps(f'{folder}/')})")
