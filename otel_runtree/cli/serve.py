"""`otel-runtree serve`"""

from __future__ import annotations

import asyncio
import gc
import logging
import signal
from typing import Any

import click

from otel_runtree.build import ItemSettings
from otel_runtree.cli.flags import flags_for
from otel_runtree.cli.terminal import complain
from otel_runtree.live.counts import log
from otel_runtree.settings import resolve
from otel_runtree.sidecar.settings import SidecarSettings
from otel_runtree.sinks.settings import SinkSettings


@click.command()
@flags_for(SidecarSettings, ItemSettings, SinkSettings)
def serve(**given: Any) -> None:
    """Receive OTLP traces and logs, and deliver each agent run as an item.

    A request is acknowledged once it is in the journal, so a restart loses nothing. Each flag can also be an
    environment variable: --idle-timeout is OTEL_RUNTREE_IDLE_TIMEOUT.
    """
    log.addHandler(_StderrHandler())
    log.setLevel(logging.INFO)
    asyncio.run(_serve(resolve(SidecarSettings, given), resolve(ItemSettings, given), resolve(SinkSettings, given)))


async def _serve(settings: SidecarSettings, items: ItemSettings, sinks: SinkSettings) -> None:
    from otel_runtree.sidecar.server import running

    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    async with running(settings, items, sinks):
        # What start-up has loaded lives for ever, so the garbage collector need not look at it again.
        gc.freeze()
        await stop.wait()
        log.info("Stopping")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            complain(self.format(record))
        except OSError:  # The log may be on the disk that has just filled up.
            self.handleError(record)
