"""POSTs to one address, and sorts the failures into those worth another try and those that are final."""

from __future__ import annotations

import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import BadStatusLine
from typing import Any
from urllib.parse import parse_qsl, unquote

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader

from otel_runtree.model.settings import SettingError
from otel_runtree.sinks.base import Refused, Unavailable
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.storage.proxies import proxy_for

# These are the statuses that the OTLP specification tells a client to retry.
_RETRYABLE = frozenset({429, 502, 503, 504})
# A wrong address may answer with a whole web page or a download, so only this much is read, and less is logged.
_MAX_REPLY_BYTES = 4 << 20
_MAX_QUOTED = 300
# Masking a shorter value, such as a project number, would garble the rest of the message.
_SHORTEST_SECRET = 6
_ADVICE = {
    401: "check the key or token",
    403: "check the key or token",
    404: "check the address",
    407: "check the proxy's user and password",
}


class TooLarge(Refused):
    """The request was refused for its size, so a smaller one may be taken."""


def parse_address(url: str) -> urllib3.util.Url:
    """The parts of a target's address, or a SettingError that does not repeat it, since it may hold a secret."""
    try:
        address = urllib3.util.parse_url(url)
    except ValueError:
        raise SettingError("cannot use a target whose host or port is malformed; write SCHEME://HOST:PORT") from None
    if not address.host:
        raise SettingError("cannot use a target that has no host; write SCHEME://HOST:PORT")
    return address


def safe_for_log(text: str, secrets: Iterable[str]) -> str:
    """A server's message as one line with our secrets masked, since servers quote the keys that they reject."""
    for secret in secrets:
        # The last word is the credential in `Bearer KEY`.
        if len(credential := secret.rpartition(" ")[2]) >= _SHORTEST_SECRET:
            text = text.replace(credential, "***")
    return " ".join("".join(c if c.isprintable() else " " for c in text[:_MAX_QUOTED]).split())


@dataclass(frozen=True)
class HttpReply:
    status: int
    body: bytes = field(repr=False)
    content_type: str
    retry_after: float | None

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")


class HttpEndpoint:
    """An `http(s)://` address. `user:password@` in it becomes basic authentication."""

    def __init__(self, url: str, settings: SinkSettings, secret_headers: Mapping[str, str] | None = None) -> None:
        address = parse_address(url)
        self.name = address._replace(auth=None, query=None, fragment=None).url
        self._address = address
        self._origin = f"{address.scheme}://{address.netloc}"
        # Latin-1 is what `make_headers` encodes with, so the bytes pass through unchanged.
        credentials = unquote(address.auth, "latin-1") if address.auth else None
        self._headers = urllib3.HTTPHeaderDict(urllib3.make_headers(basic_auth=credentials))
        self._headers.update(secret_headers or {})
        self._secrets = [*self._headers.values(), *(credentials or "").split(":")]
        self._secrets += [value for _, value in parse_qsl(address.query or "")]
        self._proxy = proxy_for(address, address.scheme or "http")
        options: dict[str, Any] = {"timeout": settings.sink_timeout}
        if address.scheme == "https":
            options["ssl_context"] = tls_context(settings)
        if self._proxy:
            login = unquote(self._proxy.auth, "latin-1") if self._proxy.auth else None
            self._secrets += (login or "").split(":")
            options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=login)
            self._pool: urllib3.PoolManager = urllib3.ProxyManager(self._proxy._replace(auth=None).url, **options)
        else:
            self._pool = urllib3.PoolManager(**options)

    def post(self, body: bytes, headers: Mapping[str, str]) -> HttpReply:
        return self.request("POST", None, body, headers)

    def request(
        self,
        method: str,
        path: str | None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        limit: int = _MAX_REPLY_BYTES,
    ) -> HttpReply:
        """The reply of the address or a path beneath it, whatever its status. Raises Unavailable if there is none."""
        uri = self._address.request_uri if path is None else (self._address.path or "").rstrip("/") + path
        all_headers = self._headers.copy()
        all_headers.extend(headers or {})
        try:
            response = self._pool.urlopen(
                method,
                self._origin + uri,
                redirect=False,
                body=body,
                headers=all_headers,
                retries=False,
                preload_content=False,
            )
            content = response.read(limit)
            if not response.closed:
                response.close()
            response.release_conn()
        except HTTPError as error:
            cause = self.safe_for_log(str(error.__cause__ or error))
            if type(error.__context__) is BadStatusLine:
                cause = "what came back is not HTTP/1 (check the port, which may be for gRPC or TLS)"
            via = f" through the proxy {self._proxy.netloc}" if self._proxy else ""
            raise Unavailable(f"no answer from {self.name}{via}: {cause}") from None
        retry_after = None
        with suppress(InvalidHeader):
            retry_after = urllib3.Retry().get_retry_after(response)
        return HttpReply(response.status, content, response.headers.get("content-type", ""), retry_after)

    def check(self, reply: HttpReply, text: str | None = None) -> None:
        """Raise unless the status is 2xx. `text` is the server's explanation, where that is not simply the body."""
        if 200 <= reply.status < 300:
            return
        message = f"{self.name} answered {reply.status}"
        if advice := "redirects are not followed" if 300 <= reply.status < 400 else _ADVICE.get(reply.status):
            message += f" ({advice})"
        if text := self.safe_for_log(reply.text if text is None else text):
            message += f": {text}"
        if reply.status in _RETRYABLE:
            raise Unavailable(message, reply.retry_after)
        raise TooLarge(message) if reply.status == 413 else Refused(message)

    def safe_for_log(self, text: str) -> str:
        return safe_for_log(text, self._secrets)

    def close(self) -> None:
        self._pool.clear()


def tls_context(settings: SinkSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.sink_ca)
        if settings.sink_client_cert:
            # Without a password, OpenSSL would ask for one on the agent's terminal.
            context.load_cert_chain(settings.sink_client_cert, settings.sink_client_key, password="")
    except OSError as error:
        raise SettingError(f"cannot use sink_ca, sink_client_cert or sink_client_key as PEM files: {error}") from None
    return context
