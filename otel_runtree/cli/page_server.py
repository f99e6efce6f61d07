"""Starts the server of `view` or `diff`, prints the addresses that sign people in, and opens the browser."""

from __future__ import annotations

import html
import ipaddress
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import click
from yarl import URL

from otel_runtree.cli.pages import LOOPBACK, Serving
from otel_runtree.cli.terminal import one_line, print_stderr, print_stderr_line
from otel_runtree.viewer.access import Access, Proxy
from otel_runtree.viewer.server import ServedPage, serve
from otel_runtree.viewer.tokens import Tokens, kept_tokens, new_tokens, tokens_file


def listen(serving: Serving) -> socket.socket:
    family = socket.AF_INET6 if ":" in serving.host else socket.AF_INET
    try:
        return socket.create_server((serving.host, serving.port), family=family)
    except OSError as error:
        raise click.ClickException(one_line(f"cannot listen on port {serving.port}: {error.strerror}")) from None


def serve_pages(
    page_for: Callable[[str | None], ServedPage], serving: Serving, folder: Path | None, listener: socket.socket
) -> None:
    """`folder` holds the labels. Unless `serving` says otherwise, the browser is started only from a terminal."""
    tokens = _tokens(folder, serving)
    own_url, team_url = addresses(serving, *listener.getsockname()[:2])
    access = Access(
        tokens,
        owner=serving.annotator,
        team=folder.resolve().as_uri() if folder and serving.is_for_team else None,
        proxy=Proxy(serving.user_header, serving.proxy_secret) if serving.user_header else None,
        public_url=serving.public_url,
        host_names=() if serving.host == LOOPBACK else (serving.host.lower(), socket.gethostname().lower()),
    )
    address = str(own_url.with_query(token=tokens.owner))
    lines = [f"Press Ctrl-C to stop. The viewer is at {address}"]
    lines += [f"The link for {one_line(name)} is {team_url % {'token': own}}" for name, own in tokens.invited.items()]
    lines += [f"Your proxy signs the team in at {serving.public_url}"] if access.proxy and serving.public_url else []
    click.echo("\n".join(lines))
    with _in_browser(address) if (sys.stdout.isatty() if serving.launch is None else serving.launch) else nullcontext():
        serve(page_for, access, listener)


def addresses(serving: Serving, bound_to: str, port: int) -> tuple[URL, URL]:
    """Where the owner and where the team open the page. It warns if others can reach it without TLS."""
    ip = ipaddress.ip_address(bound_to)
    own_host, team_host = serving.host, serving.host
    if ip.is_unspecified:
        own_host, team_host = LOOPBACK if ip.version == 4 else "::1", socket.gethostname()
    own_url, team_url = (URL.build(scheme="http", host=host, port=port, path="/") for host in (own_host, team_host))
    team_url = serving.public_url or team_url
    if not ip.is_loopback and team_url.scheme != "https":
        print_stderr(
            "plain HTTP shows the runs and the tokens to anyone on the network; "
            "put a proxy with TLS in front, and give its address as --public-url"
        )
    return own_url, team_url


def _tokens(folder: Path | None, serving: Serving) -> Tokens:
    try:
        return kept_tokens(folder, serving.invited)
    except OSError as error:
        print_stderr_line(f"cannot keep {tokens_file()}: {error.strerror}; the addresses last until this viewer stops")
        return new_tokens(serving.invited)


@contextmanager
def _in_browser(address: str) -> Iterator[None]:
    """Other accounts can read the browser's command line, so it gets a private file that redirects to the address."""
    with tempfile.TemporaryDirectory(prefix="otel-runtree-") as folder:
        file, target = Path(folder, "open.html"), html.escape(address)
        file.write_text(
            f'<!doctype html><meta http-equiv="refresh" content="0; url={target}"><a href="{target}">The viewer</a>\n'
        )
        threading.Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()
        yield
