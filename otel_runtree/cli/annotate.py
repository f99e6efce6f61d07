"""`otel-runtree annotate`."""

from __future__ import annotations

import signal
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import click
from msgspec import Meta

from otel_runtree.cli.flags import flags_for
from otel_runtree.cli.terminal import complain, one_line
from otel_runtree.offline.building import By
from otel_runtree.potato import project as projects
from otel_runtree.potato.annotators import read_annotators
from otel_runtree.potato.items import ItemFolder, WatchedFolder, ingested_items, sub_agents
from otel_runtree.potato.project import API_KEY, CONFIG, LOG, ProjectError
from otel_runtree.potato.server import Endpoint, PotatoServer, lock_project
from otel_runtree.settings import resolve, setting
from otel_runtree.sinks.settings import SinkSettings

# How often the folder is scanned: a new item should reach Potato with no delay that a person notices.
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class AnnotateSettings:
    host: str = setting(
        "127.0.0.1",
        "Listen at this address. Beyond loopback, people need passwords.",
        Annotated[str, Meta(min_length=1)],
    )
    port: int = setting(8000, "Listen at this port.", Annotated[int, Meta(ge=1, le=65535)])
    annotators_per_item: int | None = setting(
        None, "Give each item to this many people. Without it, everyone gets every item.", Annotated[int, Meta(ge=1)]
    )
    by: By = setting("trace", "Hand out each item, or each session as one item that grows with the folder.", By)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@flags_for(AnnotateSettings)
@click.option("--potato-api-key", metavar="VALUE", help="The key for Potato's ingest routes.  [default: a random one]")
@click.option("--reopen", is_flag=True, help="First let back in the annotators who emptied the queue.")
def annotate(folder: Path, reopen: bool, **given: Any) -> None:
    """Start Potato on the items in DIR, and on those that arrive later.

    The Potato project, with its config and the labels, is kept in DIR/.potato. Ctrl-C stops it.
    """
    settings, key = resolve(AnnotateSettings, given), resolve(SinkSettings, given).potato_api_key
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        project = projects.create(folder)
        with suppress(KeyboardInterrupt), lock_project(project):
            address = Endpoint(settings.host, settings.port)
            watched = _fill_watched_folder(folder, project, reopen, settings.by)
            _configure(project, watched, address, settings.annotators_per_item, key)
            _serve(folder, project, watched, address)
    except (ProjectError, OSError) as error:
        complain(error)
        raise SystemExit(1) from None


def _fill_watched_folder(folder: Path, project: Path, reopen: bool, by: By) -> WatchedFolder:
    annotators = read_annotators(project, complain)
    locked_out = [annotator for annotator in annotators if annotator.locked_out]
    names = _listed(annotator.name for annotator in locked_out)
    if reopen:
        for annotator in locked_out:
            annotator.reopen()
        click.echo(f"Reopened the queue for {names}." if locked_out else "Nobody was locked out.")
    elif locked_out:
        complain(f"Potato offers nothing more to {names}, who emptied the queue. Start with --reopen to change that.")
    labelled = {item_id for annotator in annotators for item_id in annotator.answers}
    return WatchedFolder(project, ItemFolder(folder, complain, by), labelled)


def _configure(project: Path, watched: WatchedFolder, address: Endpoint, per_item: int | None, key: str | None) -> None:
    for _, item in ingested_items(project, complain):
        watched.sub_agents |= sub_agents(item)
    if projects.is_edited(project / CONFIG):
        click.echo(f"Using {project / CONFIG} as you edited it. Delete it to get a fresh one.")
        if per_item or (key and key.encode() not in (project / CONFIG).read_bytes()):
            complain("flags do not change an edited config; set num_annotators_per_item or api_key in it")
    else:
        access = {"api_key": projects.api_key(project, key), "require_password": not address.is_loopback}
        projects.write_config(project, annotators_per_item=per_item, sub_agents=sorted(watched.sub_agents), **access)
    projects.write_style(project)
    if not address.is_loopback:
        projects.require_passwords(project)


def _serve(folder: Path, project: Path, watched: WatchedFolder, address: Endpoint) -> None:
    with closing(PotatoServer(project, address)) as server:
        click.echo(f"Starting Potato on {len(watched)} item(s). Its log is {project / LOG}")
        server.wait_until_ready()
        click.echo(f"Potato is ready at {address.url}, and new items in {folder} join its queue.")
        if not projects.is_edited(project / CONFIG):
            click.echo("  Sign in with any name." if address.is_loopback else "  Register with a name and a password.")
            click.echo(f"  The key for potato+http targets is in {project / API_KEY}")
        click.echo("  Whoever empties the queue is locked out until you start again with --reopen.")
        click.echo(f"  Ctrl-C stops Potato; `otel-runtree labels {folder}` reads the labels.")
        while True:
            server.sleep_and_check(_POLL_SECONDS)
            if (new := watched.update()) and not projects.is_edited(project / CONFIG):
                click.echo(f"New sub-agents: {_listed(new)}. The next start binds the delegation rating to them.")


def _listed(names: Iterable[str]) -> str:
    return one_line(", ".join(sorted(names)))
