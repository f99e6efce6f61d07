"""Accepts the HTTP port's connections, and keeps their number within bounds.

At the limit, the connection that has been quiet for longest is closed, so that idle ones cannot shut a sender out.
"""

from __future__ import annotations

import asyncio
import os
import socket
import ssl
import sys
from collections import OrderedDict
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import Counts
from otel_runtree.drivers.sidecar.addresses import Address
from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.model.settings import SettingError

# The journal, the workers' pipes and the targets need open files too.
_RESERVED_FILES = 128
# An HTTP connection may hold a body's file as well, and the gRPC port has as many connections again.
_FILES_PER_CONNECTION = 3
# This is how often silent connections are looked for, and how long we wait when the system refuses one more.
_SWEEP_EVERY, _PAUSE_WHEN_FULL = 1.0, 0.1


def connection_limit(settings: SidecarSettings) -> int:
    """`max_connections`, or fewer if the limit on open files cannot be raised far enough for them."""
    if sys.platform == "win32":
        return settings.max_connections
    import resource

    wanted = settings.max_connections * _FILES_PER_CONNECTION + _RESERVED_FILES
    files, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY or files >= wanted:
        return settings.max_connections
    with suppress(ValueError, OSError):
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        files = raised
    return max(1, (files - _RESERVED_FILES) // _FILES_PER_CONNECTION)


@dataclass(slots=True)
class _Connection:
    socket: socket.socket
    opened_at: float
    has_sent_request: bool = False
    is_waiting: bool = False
    """True while its request is being stored, which is no fault of the sender's."""


class Connections:
    def __init__(self, settings: SidecarSettings, counts: Counts) -> None:
        self._limit = connection_limit(settings)
        self._read_timeout = settings.read_timeout
        self._counts = counts
        # The keys are file descriptors, and the connection that has been quiet for longest comes first.
        self._open: OrderedDict[int, _Connection] = OrderedDict()
        self._tasks: set[asyncio.Task[None]] = set()

    def listen(self, address: Address, runner: web.AppRunner, tls: ssl.SSLContext | None) -> Address:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            raise SettingError(f"cannot listen for HTTP on {address}: {os.strerror(error.errno or 0)}") from None
        listener.setblocking(False)
        self._start(self._accept(listener, runner, tls))
        self._start(self._close_silent_connections())
        return Address(address.host, listener.getsockname()[1])

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def note_activity(self, transport: asyncio.Transport | None, *, is_waiting: bool = False) -> None:
        connected = transport and transport.get_extra_info("socket")
        if connected and (connection := self._open.get(connected.fileno())):
            connection.has_sent_request, connection.is_waiting = True, is_waiting
            self._open.move_to_end(connected.fileno())

    def _start(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket, runner: web.AppRunner, tls: ssl.SSLContext | None) -> None:
        with listener:
            while True:
                try:
                    accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError as error:
                    self._counts.warn("errors", "accept", f"Cannot accept a connection: {error.strerror}")
                    self._close_quietest()
                    await asyncio.sleep(_PAUSE_WHEN_FULL)
                    continue
                self._open.pop(accepted.fileno(), None)
                while len(self._open) >= self._limit and not self._make_room():
                    await asyncio.sleep(_PAUSE_WHEN_FULL)
                self._open[accepted.fileno()] = _Connection(accepted, clock.now())
                self._start(_serve(accepted, runner, tls))
                # Accepting does not yield while connections are queued, and those that we closed must free their files.
                await asyncio.sleep(0)

    def _make_room(self) -> bool:
        self._forget_closed()
        return len(self._open) < self._limit or self._close_quietest()

    def _forget_closed(self) -> None:
        for descriptor in [
            descriptor for descriptor, connection in self._open.items() if connection.socket.fileno() < 0
        ]:
            del self._open[descriptor]

    def _close_quietest(self) -> bool:
        descriptor = next(
            (descriptor for descriptor, connection in self._open.items() if not connection.is_waiting), None
        )
        if descriptor is not None:
            self._close(descriptor)
            message = f"The HTTP port has {self._limit} connections, so the quietest are closed to make room"
            self._counts.warn("closed_connections", "limit", message)
        return descriptor is not None

    async def _close_silent_connections(self) -> None:
        while True:
            await asyncio.sleep(min(_SWEEP_EVERY, self._read_timeout))
            self._forget_closed()
            too_old = clock.now() - self._read_timeout
            for descriptor, connection in list(self._open.items()):
                if not connection.has_sent_request and connection.opened_at < too_old:
                    self._close(descriptor)
                    self._counts.add("closed_connections", "silent")

    def _close(self, descriptor: int) -> None:
        # Its transport then sees the end of the stream and closes it, also in the middle of a TLS handshake.
        with suppress(OSError):
            self._open.pop(descriptor).socket.shutdown(socket.SHUT_RDWR)


async def _serve(accepted: socket.socket, runner: web.AppRunner, tls: ssl.SSLContext | None) -> None:
    assert runner.server
    try:
        await asyncio.get_running_loop().connect_accepted_socket(runner.server, accepted, ssl=tls)
    except OSError:  # The sender has gone, or does not speak TLS.
        accepted.close()
