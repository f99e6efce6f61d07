"""What `view` and `diff` share to serve a page or to save it."""

from __future__ import annotations

import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Sequence
from pathlib import Path

import click

from otel_runtree.cli.flags import Command
from otel_runtree.drivers.offline.bucket_copy import copies_folder
from otel_runtree.model.jsontext import mend_surrogates


def serving_options(command: Command) -> Command:
    port = click.option(
        "--port", type=click.IntRange(0, 65535), default=0, help="The port on 127.0.0.1.  [default: any free one]"
    )
    launch = click.option(
        "--open/--no-open", "launch", default=None, help="Start the browser.  [default: in a terminal]"
    )
    return port(launch(command))


def check_page_name(out: Path | None, annotator: str | None) -> None:
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("the name must end in .html", param_hint="--out")
    if out and annotator is not None:
        raise click.UsageError("a saved page cannot store labels; leave out --out or --annotator")


def annotator_name(annotator: str, paths: Sequence[str]) -> str:
    """The name as it is stored. It is a usage error if nothing can be stored beside the paths."""
    if len(paths) > 1 or not (Path(paths[0]).is_dir() or Path(paths[0]).is_file()):
        raise click.UsageError("labels are stored beside the runs, so --annotator needs one folder or file")
    if Path(paths[0]).is_relative_to(copies_folder()):
        raise click.UsageError("labels are stored beside the runs, so first: otel-runtree convert s3://... --to FOLDER")
    if not annotator.strip():
        raise click.BadParameter("the name is empty", param_hint="--annotator")
    return mend_surrogates(annotator.strip())


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise click.ClickException(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None


def open_page(listener: socket.socket, launch: bool | None) -> None:
    """Print the page's address. Unless `launch` says otherwise, the browser is started only from a terminal."""
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    click.echo(f"Press Ctrl-C to stop. The viewer is at {url}")
    if sys.stdout.isatty() if launch is None else launch:
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
