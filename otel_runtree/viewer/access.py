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
from urllib.parse import urlencode

from aiohttp import web
from yarl import URL

from otel_runtree.viewer.tokens import Tokens

PROXY_SECRET_HEADER = "X-Runtree-Proxy-Secret"
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
# Browsers keep no cookie for longer than 400 days.
_COOKIE_SECONDS = 400 * 24 * 3600
_NOT_SIGNED_IN = (
    "You are not signed in to this otel-runtree viewer. Open the whole address that it printed when it started, "
    "with the token, or the link that your team gave you."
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
            raise web.HTTPForbidden(
                text="This otel-runtree viewer does not answer to this host name. Give it as --public-url."
            )

    def check_origin(self, request: web.Request) -> None:
        """A browser names the origin of every POST."""
        own = [f"http://{request.host}".lower(), *([str(self.public_url.origin())] if self.public_url else [])]
        if request.headers.get("Origin", own[0]).lower() not in own:
            raise web.HTTPForbidden(
                text="Labels are taken only from the viewer's own page. Behind a proxy, the viewer needs --public-url."
            )

    def sign_in(self, token: str) -> web.Response:
        """Move the token from the address into a cookie. The browser keeps the fragment when it follows a redirect."""
        # The parameter tells the page whose link was opened in its tab, which `assets/frame.js` then remembers.
        query = urlencode({"signed_in": self._holder_of(token) or ""})
        # The location is relative and the cookie has no path, so that both suit a proxy's prefix.
        response = web.Response(status=web.HTTPSeeOther.status_code, headers={"Location": f"./?{query}"})
        is_owner = token == self.tokens.owner
        # The owner's address leads straight to this server, which has no TLS.
        is_secure = not is_owner and self.public_url is not None and self.public_url.scheme == "https"
        for cookie in self._cookie_names if is_owner else self._cookie_names[:1]:
            # A strict cookie would be withheld after a click on the link in a chat or an email.
            response.set_cookie(
                cookie, token, max_age=_COOKIE_SECONDS, path="", httponly=True, samesite="Lax", secure=is_secure
            )
        return response

    def annotator_of(self, request: web.Request) -> str | None:
        """The name under which the request may label, or None if it may only read."""
        name = self._named_by_proxy(request) or self._holder_of(self._token_in_cookie(request))
        # A tab says whose it is, because all tabs share the cookie and someone else may have signed in since.
        # A tab that only reads gives an empty name.
        if self.team and (opened_by := request.query.get("as", name) or None) != name:
            before, now = opened_by or "a reader", name or "a reader"
            raise web.HTTPForbidden(
                text=f"This tab was opened as {before}, but the browser is now signed in as {now}. "
                f"Sign in as {before} again to go on, or reload the page to switch."
            )
        return name

    @property
    def _cookie_names(self) -> list[str]:
        """The team's cookie, if there is a team, and then the owner's. The first that a browser has counts.

        A host's ports share their cookies, so each team needs a name of its own. All of an account's viewers share the
        owner's, who thus stays signed in when a viewer gains or loses its team. A name is not the port's, since most
        starts take a new port, and their cookies would pile up.
        """
        scopes = [f"{self.tokens.owner} {team}" for team in ([self.team, None] if self.team else [None])]
        return [f"otel-runtree-{hashlib.sha256(scope.encode()).hexdigest()[:12]}" for scope in scopes]

    def _token_in_cookie(self, request: web.Request) -> str:
        """aiohttp 3.13.0 and earlier lose ours from `request.cookies` if another local server has set JSON as one."""
        for cookie in self._cookie_names:
            if found := re.search(rf"(?:^|; ){cookie}=([^;]*)", request.headers.get("Cookie", "")):
                return found[1]
        return ""

    def _holder_of(self, token: str) -> str | None:
        for name, known in [(self.owner, self.tokens.owner), *self.tokens.invited.items()]:
            if _is_same_secret(token, known):
                return name
        raise web.HTTPForbidden(text=_NOT_SIGNED_IN)

    def _named_by_proxy(self, request: web.Request) -> str | None:
        if not self.proxy or PROXY_SECRET_HEADER not in request.headers:
            return None
        if not _is_same_secret(request.headers[PROXY_SECRET_HEADER], self.proxy.secret):
            raise web.HTTPForbidden(text=f"The proxy's {PROXY_SECRET_HEADER} is not this otel-runtree viewer's secret.")
        names = request.headers.getall(self.proxy.user_header, [""])
        # A proxy that adds to the header, and does not replace it, would pass on a name that the browser made up.
        if len(names) > 1:
            raise web.HTTPForbidden(text=f"The proxy must send {self.proxy.user_header} to otel-runtree only once.")
        name = _decoded(names[0]).strip()
        # Someone with a personal link may come through the proxy without a name.
        if not name and not self._token_in_cookie(request):
            raise web.HTTPForbidden(
                text=f"The proxy sent its secret, but no name in {self.proxy.user_header}. "
                "This otel-runtree viewer was told to look there by --user-header."
            )
        return name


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
