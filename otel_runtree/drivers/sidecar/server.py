"""Puts the sidecar together, runs it, and takes it down in the order that loses nothing."""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import log
from otel_runtree.drivers.live.delivery import Delivery
from otel_runtree.drivers.live.dispatcher import Dispatcher
from otel_runtree.drivers.live.release import Source
from otel_runtree.drivers.sidecar import metrics
from otel_runtree.drivers.sidecar.addresses import Address, refuse_own_address, wanted_addresses
from otel_runtree.drivers.sidecar.default_journal import open_journal
from otel_runtree.drivers.sidecar.http import HttpReceiver
from otel_runtree.drivers.sidecar.intake import Intake
from otel_runtree.drivers.sidecar.pool import WorkerPool
from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.model.settings import SettingError, resolve
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.sinks.settings import SinkSettings


@asynccontextmanager
async def running(given: Mapping[str, Any]) -> AsyncIterator[None]:
    """The sidecar accepts requests for as long as the block runs. `given` has the settings as the flags spell them."""
    settings, items, sinks = resolve(SidecarSettings, given), resolve(ItemSettings, given), resolve(SinkSettings, given)
    wanted, tls = wanted_addresses(settings), _tls_context(settings)
    ItemBuilder(items)  # Only the workers build, but a bad price file or pattern should be refused here and now.
    journal = open_journal(settings)
    delivery = Delivery(settings, sinks, journal, drops_when_full=False)
    pool = WorkerPool(settings, given, with_spans=delivery.needs_spans, keep_spans=delivery.keeps_spans)
    dispatcher = Dispatcher(settings, journal, delivery, pool, Source.SIDECAR)
    intake = Intake(settings, journal, dispatcher, pool)
    listening: dict[str, Address] = {}
    for target in set(journal.backlogged_sinks()).difference(delivery.backlogs()):
        log.warning("Items for %s wait in the journal until it is a target again.", target)

    async with AsyncExitStack() as receivers:
        if address := wanted.get("grpc"):
            from otel_runtree.drivers.sidecar.grpc import GrpcReceiver

            grpc = GrpcReceiver(settings, intake)
            listening["gRPC"] = await grpc.start(address)
            receivers.push_async_callback(grpc.stop)
        if address := wanted.get("http"):
            http = HttpReceiver(settings, intake, metrics.registry(dispatcher, journal))
            await http.runner.setup()
            receivers.push_async_callback(http.runner.cleanup)
            listening["HTTP"] = http.connections.listen(address, http.runner, tls)
            receivers.callback(http.connections.stop)
        refuse_own_address(settings.targets, list(listening.values()))
        intake.start()
        delivery.start()
        log.info("Journal in %s", settings.state_folder)
        log.info("Delivering to %s", ", ".join(delivery.backlogs()))
        for protocol, address in listening.items():
            log.info("Listening for OTLP/%s on %s://%s", protocol, "https" if tls else "http", address)
        yield
        deadline = clock.now() + settings.shutdown_timeout

    drained = intake.drain(deadline)
    delivery.flush(deadline)
    if delivery.stop(deadline) and drained:
        remaining = dispatcher.open_traces(), sum(backlog.items for backlog in delivery.backlogs().values())
        if any(remaining):
            log.info("%d open traces and %d undelivered items wait in the journal for the next start.", *remaining)
        journal.close()


def _tls_context(settings: SidecarSettings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise SettingError(f"cannot use tls_cert {settings.tls_cert} and its key: {error}") from None
    return context
