"""Serves the page and its routes to a browser on this machine, and refuses requests that other web sites make."""

from __future__ import annotations

import asyncio
import re
import socket
from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from otel_runtree.viewer.routes import Routes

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


def serve(html: str, routes: Routes, listener: socket.socket) -> None:
    """Answer until SIGINT or SIGTERM."""

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=html, content_type="text/html")

    def get_route(route: Callable[[Any], object]) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            return await _respond(route, request.query)

        return web.get(f"/{route.__name__}", handle)

    async def revised_run(request: web.Request) -> web.Response:
        return await _respond(routes.run, request.query, await _body_from_own_page(request))

    async def save_labels(request: web.Request) -> web.Response:
        return await _respond(routes.save_labels, await _body_from_own_page(request))

    async def undo(request: web.Request) -> web.Response:
        return await _respond(routes.undo, await _body_from_own_page(request))

    async def edit_modes(request: web.Request) -> web.Response:
        return await _respond(routes.edit_modes, await _body_from_own_page(request))

    get_routes = routes.state, routes.list, routes.overview, routes.label_choices, routes.next, routes.run
    app = web.Application(middlewares=[_loopback_only], client_max_size=_MAX_BODY_BYTES)
    app.add_routes([web.get("/", page), *map(get_route, get_routes)])
    app.add_routes([web.post("/run", revised_run), web.post("/labels", save_labels), web.post("/undo", undo)])
    app.add_routes([get_route(routes.notes), web.post("/modes", edit_modes)])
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
