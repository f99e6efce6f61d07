"""Where we listen, and whether that is safe."""

from __future__ import annotations

import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.model.settings import SettingError
from otel_runtree.sinks.targets import target_name

_DEFAULT_PORTS = {"otlp+grpc": 4317, "otlp+grpcs": 443, "otlp+http": 80, "otlp+https": 443}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def wanted_addresses(settings: SidecarSettings) -> dict[str, Address]:
    given = {"grpc": settings.grpc, "http": settings.http}
    wanted = {name: address for name, text in given.items() if (address := _parse(name, text))}
    if not wanted:
        raise SettingError("grpc and http are both off")
    for address in wanted.values():
        if not (ip_address(address.host).is_loopback or settings.token or settings.allow_unauthenticated):
            raise SettingError(
                f"{address} can be reached from other machines: set OTEL_RUNTREE_TOKEN or --token, or pass"
                " --allow-unauthenticated"
            )
    return wanted


def _parse(name: str, text: str) -> Address | None:
    """None for `off`. A host name is resolved here, once, so that what is checked is what is bound."""
    if text.lower() == "off":
        return None
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) <= 65535) or "/" in host:
        raise SettingError(f"cannot use {name} {text!r}: write HOST:PORT, or off")
    if not (found := _resolve(host.strip("[]") or "127.0.0.1")):
        raise SettingError(f"cannot use {name} {text!r}: the host is not known")
    return Address(str(min(found, key=lambda ip: ip.version)), int(port))


def refuse_own_address(targets: Iterable[object], listening: list[Address]) -> None:
    for target in targets:
        if not (isinstance(target, str) and "://" in target):
            continue
        url = urlsplit(target)
        port = url.port or _DEFAULT_PORTS.get(url.scheme)
        for address in listening:
            if address.port == port and any(_reaches(ip, address) for ip in _resolve(url.hostname or "")):
                raise SettingError(
                    f"the target {target_name(target)} is this sidecar's own address, {address}, so its export would"
                    " loop back; change the port of one of them"
                )


def _reaches(ip: IPv4Address | IPv6Address, address: Address) -> bool:
    bound = ip_address(address.host)
    if not bound.is_unspecified:
        return ip == bound or (ip.is_unspecified and bound.is_loopback)
    # We listen on every address of this machine, and an address is one of those exactly if it can be bound.
    with socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((str(ip), 0))
        except OSError:
            return False
    return True


def _resolve(host: str) -> list[IPv4Address | IPv6Address]:
    try:
        return [ip_address(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []
