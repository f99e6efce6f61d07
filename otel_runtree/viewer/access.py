"""Who a request to the viewer is from, and why one is refused.

A browser brings a token once, in the address, and from then on in a cookie. A team's proxy instead names the person in
a header, and proves that it is the proxy with a secret in another. A browser also adds that cookie or those headers to
requests that other web sites cause, so the Host and the Origin are checked as well.
"""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from aiohttp import web
from yarl import URL

from otel_runtree.viewer.tokens import Tokens

PROXY_SECRET_HEADER = "X-Runtree-Proxy-Secret"
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
# Browsers keep no cookie for longer than 400 days.
_COOKIE_SECONDS = 400 * 24 * 3600
_NOT_SIGNED_IN = (
    "You are not signed in to this viewer. Open the whole address that it printed when it started, with the token, "
    "or the link that your team gave you."
)


class Proxy(NamedTuple):
    user_header: str
    secret: str


@dataclass(frozen=True)
class Access:
    """Its methods raise HTTPForbidden, with a message for the reader."""

    tokens: Tokens
    owner: str | None = None
    """The name under which the owner's token labels. Without one, it only reads."""
    team: str | None = None
    """What tells this viewer from the account's others, if several people label through it."""
    proxy: Proxy | None = None
    public_url: URL | None = None
    host_names: Collection[str] = ()
    """This machine's names, if the viewer listens elsewhere than on 127.0.0.1. Any IP address will then do too."""

    def check_host(self, request: web.Request) -> None:
        """This stops DNS rebinding, in which another site points its own name at the viewer's address.

        Any port is allowed, because a tunnel may have changed it.
        """
        try:
            host = URL(f"//{request.headers.get('Host', '')}").raw_host or ""
        except ValueError:
            host = ""
        names = {*_LOOPBACK_NAMES, *self.host_names, self.public_url and self.public_url.raw_host}
        if host not in names and not (self.host_names and _is_ip_address(host)):
            raise web.HTTPForbidden(text="The viewer does not answer to this host name. Give it as --public-url.")

    def check_origin(self, request: web.Request) -> None:
        """A browser names the origin of every POST."""
        own = [f"http://{request.host}".lower(), *([str(self.public_url.origin())] if self.public_url else [])]
        if request.headers.get("Origin", own[0]).lower() not in own:
            raise web.HTTPForbidden(
                text="Labels are taken only from the viewer's own page. Behind a proxy, the viewer needs --public-url."
            )

    def sign_in(self, token: str) -> web.Response:
        """Move the token from the address into a cookie. The browser keeps the fragment when it follows a redirect."""
        self._holder_of(token)
        # The location is relative and the cookie has no path, so that both suit a proxy's prefix.
        response = web.Response(status=web.HTTPSeeOther.status_code, headers={"Location": "./"})
        # The owner's address leads straight to this server, which has no TLS.
        is_secure = token != self.tokens.owner and self.public_url is not None and self.public_url.scheme == "https"
        # A strict cookie would be withheld after a click on the link in a chat or an email.
        response.set_cookie(
            self._cookie_name, token, max_age=_COOKIE_SECONDS, path="", httponly=True, samesite="Lax", secure=is_secure
        )
        return response

    def annotator_of(self, request: web.Request) -> str | None:
        """The name under which the request may label, or None if it may only read."""
        name = self._named_by_proxy(request) or self._holder_of(self._token_in_cookie(request))
        # A tab says whose it is, because all tabs share the cookie and someone else may have signed in since.
        if self.team and (opened_by := request.query.get("as", name)) != name:
            raise web.HTTPForbidden(
                text=f"This tab is {opened_by}'s, but the browser is now signed in as {name or 'the owner'}. "
                f"Sign in as {opened_by} again to go on."
            )
        return name

    @property
    def _cookie_name(self) -> str:
        """A host's ports share their cookies, so viewers that take different tokens need different names.

        The name is not the port's, since most starts take a new port, and their cookies would pile up.
        """
        return f"otel-runtree-{hashlib.sha256(f'{self.tokens.owner} {self.team}'.encode()).hexdigest()[:12]}"

    def _token_in_cookie(self, request: web.Request) -> str:
        """aiohttp 3.13.0 and earlier lose ours from `request.cookies` if another local server has set JSON as one."""
        found = re.search(rf"(?:^|; ){self._cookie_name}=([^;]*)", request.headers.get("Cookie", ""))
        return found[1] if found else ""

    def _holder_of(self, token: str) -> str | None:
        for name, known in [(self.owner, self.tokens.owner), *self.tokens.invited.items()]:
            if _is_same_secret(token, known):
                return name
        raise web.HTTPForbidden(text=_NOT_SIGNED_IN)

    def _named_by_proxy(self, request: web.Request) -> str | None:
        if not self.proxy or PROXY_SECRET_HEADER not in request.headers:
            return None
        if not _is_same_secret(request.headers[PROXY_SECRET_HEADER], self.proxy.secret):
            raise web.HTTPForbidden(text=f"The proxy's {PROXY_SECRET_HEADER} is not the viewer's secret.")
        names = request.headers.getall(self.proxy.user_header, [""])
        # A proxy that adds to the header, and does not replace it, would pass on a name that the browser made up.
        if len(names) > 1:
            raise web.HTTPForbidden(text=f"The proxy must send {self.proxy.user_header} only once.")
        return _decoded(names[0]).strip()


def _is_same_secret(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(errors="surrogatepass"), known.encode(errors="surrogatepass"))


def _decoded(header: str) -> str:
    """Most proxies send a name in UTF-8, and some in Latin-1, whose bytes aiohttp leaves as surrogates."""
    raw = header.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
