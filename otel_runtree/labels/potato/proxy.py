"""A proxy in front of a Potato that asks for passwords.

Potato 2.12.1 signs in any name that has an account if the form has no password field at all, though it refuses an empty
password. So Potato listens on loopback only, and this proxy gives every sign-in form that field.
"""

from __future__ import annotations

import asyncio
import re
import threading
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from ssl import SSLContext
from urllib.parse import urlencode

from aiohttp import ClientError, ClientSession, ClientTimeout, DummyCookieJar, StreamReader, TCPConnector, web
from yarl import URL

from otel_runtree.labels.potato.server import Endpoint

# Potato signs people in at `/auth` and `/login`. This matches more, so that no other spelling of those gets past.
_SIGN_IN_PATH = re.compile("auth|login", re.IGNORECASE)
_PASSWORD_FIELD = "pass"
_JSON, _FORM = "application/json", "application/x-www-form-urlencoded"
# These headers are about one connection, so a proxy does not pass them on.
_HOP_HEADERS = ("Connection", "Expect", "Keep-Alive", "TE", "Trailer", "Transfer-Encoding", "Upgrade")
# A save that is under way has this long to reach Potato when the proxy stops.
_STOP_SECONDS = 1


@contextmanager
def password_proxy(public: Endpoint, potato: Endpoint, tls: SSLContext | None = None) -> Iterator[None]:
    """Serve Potato at the public address during the block, from a thread."""
    loop, resources = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(_start(resources, public, potato, tls), loop).result()
        yield
    finally:
        asyncio.run_coroutine_threadsafe(resources.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start(resources: AsyncExitStack, public: Endpoint, potato: Endpoint, tls: SSLContext | None) -> None:
    # With a cookie jar, one person's session would be sent along with everyone's requests.
    client = ClientSession(
        connector=TCPConnector(limit=0, force_close=True),
        cookie_jar=DummyCookieJar(),
        timeout=ClientTimeout(),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "Content-Type", "User-Agent"),
    )
    await resources.enter_async_context(client)
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", partial(_forward, client, potato))
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=_STOP_SECONDS)
    await runner.setup()
    resources.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, public.host, public.port, ssl_context=tls).start()


async def _forward(client: ClientSession, potato: Endpoint, request: web.Request) -> web.StreamResponse:
    headers = request.headers.copy()
    for name in _HOP_HEADERS:
        headers.popall(name, None)
    # Without this, Potato would take every request for one from its own machine.
    headers.setdefault("X-Forwarded-For", request.remote or "unknown")
    body: StreamReader | bytes | None = request.content if request.body_exists else None
    if body is not None and _SIGN_IN_PATH.search(request.path):
        # Potato must read the body as we do, so it is told one type. It reads no form from JSON.
        headers["Content-Type"] = _JSON if request.content_type == _JSON else _FORM
        if request.content_type != _JSON:
            body = await _with_password_field(request)
            headers["Content-Length"] = str(len(body))
    url, response = URL(potato.url + request.rel_url.raw_path_qs, encoded=True), web.StreamResponse()
    try:
        async with client.request(request.method, url, headers=headers, data=body, allow_redirects=False) as reply:
            response.set_status(reply.status)
            response.headers.extend((name, value) for name, value in reply.headers.items() if name not in _HOP_HEADERS)
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
    except (ClientError, ConnectionError):
        # Potato may have acted on the request. An error status would tell a sender of items that it has not.
        if request.transport:
            request.transport.abort()
    return response


async def _with_password_field(request: web.Request) -> bytes:
    try:
        fields = {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
        return urlencode({_PASSWORD_FIELD: ""} | fields).encode()
    except (ValueError, LookupError):
        raise web.HTTPBadRequest(text="This is not a form.") from None
