"""Serves each person their page and its routes. Every request goes through one handler, which asks `Access` first."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, Protocol

import msgspec
from aiohttp import web
from yarl import URL

from otel_runtree.viewer.access import Access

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


class ServedPage(NamedTuple):
    html: str
    site: Site


def serve(page_for: Callable[[str | None], ServedPage], access: Access, listener: socket.socket) -> None:
    """Answer until SIGINT or SIGTERM. `page_for` makes the page of an annotator, or of a reader for None."""
    page_for = cache(page_for)

    async def answer(request: web.Request) -> web.Response:
        access.check_host(request)
        if access.public_url and _lacks_final_slash(request, access.public_url):
            raise web.HTTPFound(access.public_url.relative().with_query(request.query))
        # Some proxies take their prefix off the path, and others leave it on.
        route = request.path.removeprefix(access.public_url.path if access.public_url else "").removeprefix("/")
        if not route and "token" in request.query:
            return access.sign_in(request.query["token"])
        page = await asyncio.to_thread(page_for, access.annotator_of(request))
        if request.method == "POST" and route in page.site.writers:
            access.check_origin(request)
            return await _respond(page.site.writers[route], request.query, await _json_body(request))
        if request.method == "GET" and route in page.site.readers:
            return await _respond(page.site.readers[route], request.query)
        if request.method == "GET" and not route:
            return web.Response(text=page.html, content_type="text/html")
        raise web.HTTPNotFound

    app = web.Application(client_max_size=_MAX_BODY_BYTES)
    app.router.add_route("*", "/{path:.*}", answer)
    app.on_response_prepare.append(_add_headers)
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=1)


def _lacks_final_slash(request: web.Request, public_url: URL) -> bool:
    """True for `/runs` in place of `/runs/`. A route may have the prefix's name, but the page asks for it with `as`."""
    return request.method == "GET" and f"{request.path}/" == public_url.path and "as" not in request.query


async def _json_body(request: web.Request) -> bytes:
    # A form on another site cannot send this content type.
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


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
