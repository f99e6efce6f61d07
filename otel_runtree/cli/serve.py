"""`otel-runtree serve`."""

from __future__ import annotations

import asyncio
import logging
import signal
from contextlib import suppress
from typing import Any

import click

from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.flags import flags_for
from otel_runtree.cli.terminal import print_stderr
from otel_runtree.drivers.live.counts import log
from otel_runtree.drivers.sidecar.allocator import return_freed_memory
from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.sinks.settings import SinkSettings

# The main thread wakes this often, so a stop signal goes unnoticed for no longer.
_WAKE_SECONDS = 0.5


@click.command(
    cls=SectionedCommand,
    sections={
        "Main options": "--to --http --grpc --state --keep-spans",
        "Access": "--token --allow-unauthenticated --tls-cert --tls-key",
        "When a trace is written": "--grace --gap-wait --idle-timeout --max-age",
        "Spans that arrive late": "--retention --retention-mb --unfinished-retention --unfinished-mb",
        "Limits on traces": "--max-spans --max-trace-mb --max-open-traces --max-open-mb --max-backlog-mb",
        "Limits on requests": "--max-request-mb --max-request-spans --max-inflight-mb --max-connections --read-timeout",
    },
)
@flags_for(SidecarSettings, ItemSettings, SinkSettings)
def serve(**given: Any) -> None:
    """Run the sidecar, which receives OTLP and delivers each agent run as an item.

    It takes traces and logs. A request is acknowledged once it is in the journal on disk, so a restart loses nothing.
    Each flag can also be an environment variable: --idle-timeout is OTEL_RUNTREE_IDLE_TIMEOUT.
    """
    log.addHandler(_StderrHandler())
    log.setLevel(logging.INFO)
    return_freed_memory()
    asyncio.run(_serve(given))


async def _serve(given: dict[str, Any]) -> None:
    from otel_runtree.drivers.sidecar.server import running

    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    # The loop's own `add_signal_handler` does not exist on Windows, where Ctrl-Break stands in for SIGTERM.
    for number in (signal.SIGTERM, signal.SIGINT, getattr(signal, "SIGBREAK", signal.SIGINT)):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set) if not loop.is_closed() else None)
    async with running(given):
        while not stop.is_set():
            # A signal that lands on another thread is handled only once this one wakes.
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _WAKE_SECONDS)
        log.info("Stopping")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            print_stderr(self.format(record))
        except OSError:  # The log may be on the disk that has just filled up.
            self.handleError(record)
