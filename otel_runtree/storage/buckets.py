"""`s3://bucket/prefix` addresses, and their client, which takes its keys and endpoint from the `AWS_*` variables."""

from __future__ import annotations

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_runtree.model.settings import SettingError

if TYPE_CHECKING:
    from obstore.store import S3Store

SCHEME = "s3://"
_ADDRESS = re.compile(r"s3://([A-Za-z0-9][\w.-]*)((?:/[^/\x00-\x1f]+)*)/*")
_ENDPOINT_VARIABLES = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"
# The client's errors go on for many lines, and end with the server's whole answer.
_SERVER_MESSAGE = re.compile(r"<Code>(\w+)</Code>.*?<Message>([^<]*)<", re.DOTALL)
_MAX_CAUSE_LENGTH = 300
# The processes in which the client has been used: this one, and those that it was forked from.
_connected_in: set[int] = set()


class BucketPath(NamedTuple):
    bucket: str
    prefix: str
    """It has no slash at either end, and may be empty."""

    def key(self, name: str) -> str:
        return f"{self.prefix}/{name}" if self.prefix else name


def parse(url: str) -> BucketPath:
    """Raises SettingError if the address is malformed or the extra is not installed."""
    if not (match := _ADDRESS.fullmatch(url)) or {".", ".."}.intersection(match[2].split("/")):
        # The address is not repeated, since someone may have put a key in it.
        raise SettingError("cannot use that s3:// address: write s3://BUCKET/PREFIX, with the keys in AWS_* variables")
    if not find_spec("obstore"):
        raise SettingError(f"{url} needs the s3 extra: pip install 'otel-runtree[s3]'")
    return BucketPath(match[1], match[2].lstrip("/"))


def endpoint() -> str:
    """The address of a server other than Amazon's, or the empty string."""
    return next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")


def connect(bucket: str, *, timeout: float, retries: int, ca_file: Path | None = None) -> S3Store:
    from obstore.store import S3Store

    _connected_in.add(os.getpid())
    # The client wants a second variable before it speaks plain HTTP, but the endpoint has already said so.
    options: Any = {"allow_http": True} if endpoint().startswith("http://") else {}
    options |= {"timeout": f"{round(timeout * 1000)}ms"}
    options |= _proxy_options() if endpoint() else {}
    if ca_file:
        options["root_certificate"] = ca_file.read_bytes()
    config: Any = {"endpoint": endpoint()} if endpoint() else None
    return S3Store(bucket, config=config, client_options=options, retry_config={"max_retries": retries})


def _proxy_options() -> dict[str, str]:
    """The client reads the proxy variables itself, but would ask another machine's proxy for a server on loopback."""
    from urllib3.util import parse_url

    from otel_runtree.storage.proxies import is_loopback, proxy_for

    address = parse_url(endpoint())
    if not is_loopback(address.host or "") or proxy_for(address, address.scheme or "https"):
        return {}
    # The client has no switch for this. It ignores the variables once it is given a proxy, and this one is never used.
    return {"proxy_url": endpoint(), "proxy_excludes": "*,0.0.0.0/0,::/0"}


def was_used_before_fork() -> bool:
    """True if a parent process used the client. Here it would then hang, since its threads stayed in the parent."""
    return bool(_connected_in - {os.getpid()})


def cause_of(error: Exception) -> str:
    """The client's error as one short line."""
    server_message = _SERVER_MESSAGE.search(str(error))
    cause = (
        f"{server_message[1]}: {server_message[2]}" if server_message else str(error).partition("\n\nDebug source")[0]
    )
    return " ".join("".join(c if c.isprintable() else " " for c in cause[:_MAX_CAUSE_LENGTH]).split())
