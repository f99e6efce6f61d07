"""The proxy for a target, from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`, in either case."""

from __future__ import annotations

import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network

from urllib3.util import Url, parse_url

from otel_runtree.model.settings import SettingError


def proxy_for(address: Url, *schemes: str) -> Url | None:
    """The proxy that the first of these variables names, such as `HTTPS_PROXY` for `https`, or else `ALL_PROXY`.

    Raises SettingError if that variable's value is unusable.
    """
    variables = urllib.request.getproxies_environment()
    host = (address.host or "").strip("[]")
    kind = next((kind for kind in (*schemes, "all") if kind in variables), None)
    if kind is None or _is_exempt(host, address.netloc or "", variables.get("no", "")):
        return None
    try:
        proxy = parse_url(given if "://" in (given := variables[kind]) else f"http://{given}")
    except ValueError:
        proxy = Url()
    is_usable = proxy.scheme in ("http", "https") and proxy.host
    # A proxy on another machine would reach its own loopback, and not ours.
    if is_loopback(host) and not (is_usable and is_loopback(str(proxy.host))):
        return None
    if not is_usable:
        # The value is not repeated, since it may hold a password.
        raise SettingError(f"cannot use {kind.upper()}_PROXY: write http://HOST:PORT, or put {host} in NO_PROXY")
    return proxy


def _is_exempt(host: str, host_and_port: str, no_proxy: str) -> bool:
    if urllib.request.proxy_bypass_environment(host_and_port, {"no": no_proxy}):  # type: ignore[attr-defined]
        return True
    # The standard library knows names and suffixes, but clusters list address ranges too.
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    return False


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
