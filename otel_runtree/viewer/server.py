"""The page and its three read-only routes."""

from __future__ import annotations

import re
import socket

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from otel_runtree.viewer.index import ItemIndex
from otel_runtree.viewer.page import render

# Another site can point its own name at 127.0.0.1, but cannot make a browser send one of these. Any port will do,
# because a tunnel may have changed it.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The rest of the policy is in the page, to be saved with it.
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def serve(index: ItemIndex, title: str, listener: socket.socket) -> None:
    """Answer until SIGINT or SIGTERM."""
    html = render(title)

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=html, content_type="text/html")

    async def runs(request: web.Request) -> web.Response:
        try:
            return _json(index.changes(int(request.query.get("since", 0))))
        except ValueError:
            raise web.HTTPBadRequest(text="since must be a number") from None

    async def run(request: web.Request) -> web.Response:
        page_item = index.get(request.query.get("id", ""))
        return _json(page_item and page_item.detail)

    async def search(request: web.Request) -> web.Response:
        return _json(index.search(request.query.getall("word", [])))

    app = web.Application(middlewares=[_guard])
    app.add_routes([web.get("/", page), web.get("/runs", runs), web.get("/run", run), web.get("/search", search)])
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=1)


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _LOOPBACK_HOST.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="The viewer answers only as 127.0.0.1 or localhost.")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
