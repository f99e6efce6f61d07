"""`otel-runtree view`."""

from __future__ import annotations

import os
import socket
import sys
import threading
import webbrowser
from pathlib import Path
from typing import Any

import click

from otel_runtree.cli.item_reader import ItemReader, reads_paths
from otel_runtree.cli.terminal import complain, one_line, write_file
from otel_runtree.jsontext import mend_surrogates
from otel_runtree.offline.report import Report
from otel_runtree.viewer.index import ItemIndex
from otel_runtree.viewer.index_updater import IndexUpdater
from otel_runtree.viewer.page import render
from otel_runtree.viewer.page_item import page_item_of


@click.command()
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Write one self-contained .html file instead."
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The port on 127.0.0.1.  [default: any free one]"
)
@click.option("--open/--no-open", "launch", default=None, help="Start the browser.  [default: in a terminal]")
@reads_paths
def view(paths: tuple[str, ...], out: Path | None, port: int, launch: bool | None, **given: Any) -> None:
    """Browse runs in a page that follows the files.

    PATHS are files or folders of items, or of anything else that `convert` reads, or - for the standard input.
    """
    reader = ItemReader(given)
    # The title has only the last part of each path, because a saved page may be sent to other people.
    title = mend_surrogates(", ".join(Path(path).absolute().name for path in paths[:3]))
    if out:
        _save(paths, reader, title, out)
    else:
        _serve(paths, reader, title, port, sys.stdout.isatty() if launch is None else launch)


def _save(paths: tuple[str, ...], reader: ItemReader, title: str, out: Path) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("the name must end in .html", param_hint="--out")
    page_items = [page_item_of(item) for item in reader.read(paths, Report(reader.fail))]
    if page_items or not reader.has_failed:
        write_file(out, render(title, page_items).encode())
        complain(f"wrote {len(page_items):,} {'run' if len(page_items) == 1 else 'runs'} to {out}")
    sys.exit(1 if reader.has_failed else 0)


def _serve(paths: tuple[str, ...], reader: ItemReader, title: str, port: int, launch: bool) -> None:
    from otel_runtree.viewer.server import serve

    for path in paths:
        if path != "-" and not Path(path).exists():
            raise click.ClickException(f"{one_line(path)}: no such file or folder")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise click.ClickException(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None
    index = ItemIndex()
    threading.Thread(target=IndexUpdater(paths, reader.read, index, reader.fail).follow, daemon=True).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    click.echo(f"Press Ctrl-C to stop. The viewer is at {url}")
    if launch:
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    serve(index, title, listener)
