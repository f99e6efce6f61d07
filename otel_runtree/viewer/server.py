"""Serves the page and its routes to a browser on this machine, and refuses requests that other web sites make."""

from __future__ import annotations

import asyncio
import re
import socket
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

# Checking the Host header stops DNS rebinding: another site can point its own name at 127.0.0.1, but cannot make a
# browser send one of these names. Any port is allowed, because a tunnel may have changed it.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The rest of the policy is in the page, to be saved with it.
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# A save names every turn of its run in about 50 bytes, so aiohttp's limit of 1 MB would refuse the longest runs.
_MAX_BODY_BYTES = 64 * 2**20


class Site(Protocol):
    """The routes of a page, by their names. What one returns is sent as JSON."""

    @property
    def readers(self) -> Mapping[str, Callable[[Any], object]]:
        """These answer a GET, and are given the address's parameters."""

    @property
    def writers(self) -> Mapping[str, Callable[[Any, bytes], object]]:
        """These answer a POST, and are given the body too."""


def serve(html: str, site: Site, listener: socket.socket) -> None:
    """Answer until SIGINT or SIGTERM."""

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=html, content_type="text/html")

    async def read(route: Callable[[Any], object], request: web.Request) -> web.Response:
        return await _respond(route, request.query)

    async def write(route: Callable[[Any, bytes], object], request: web.Request) -> web.Response:
        return await _respond(route, request.query, await _body_from_own_page(request))

    app = web.Application(middlewares=[_loopback_only], client_max_size=_MAX_BODY_BYTES)
    app.add_routes([web.get("/", page)])
    app.add_routes(web.get(f"/{name}", partial(read, route)) for name, route in site.readers.items())
    app.add_routes(web.post(f"/{name}", partial(write, route)) for name, route in site.writers.items())
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=1)


async def _body_from_own_page(request: web.Request) -> bytes:
    # A browser names the origin of every POST. A form on another site cannot send this content type either.
    own_origin = f"http://{request.host}".lower()
    if request.headers.get("Origin", own_origin).lower() != own_origin:
        raise web.HTTPForbidden(text="Labels are taken only from the viewer's own page.")
    if request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="Labels must be sent as application/json.")
    return await request.read()


async def _respond(route: Callable[..., object], *arguments: object) -> web.Response:
    """A route may wait for the index or the disk, so it runs in a thread."""
    try:
        answer = await asyncio.to_thread(route, *arguments)
    except ValueError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    except OSError as error:
        raise web.HTTPInternalServerError(text=str(error)) from None
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


@web.middleware
async def _loopback_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _LOOPBACK_HOST.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="The viewer answers only as 127.0.0.1 or localhost.")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response
