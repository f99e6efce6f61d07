"""`otel-runtree annotate`."""

from __future__ import annotations

import secrets
import signal
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import click
from msgspec import Meta

from otel_runtree.cli.flags import flags_for, questions_option
from otel_runtree.cli.terminal import one_line, print_stderr, print_stderr_line
from otel_runtree.drivers.offline.building import By
from otel_runtree.labels.potato import project as projects
from otel_runtree.labels.potato.annotators import open_copies, prepare_annotators
from otel_runtree.labels.potato.config import (
    Config,
    binding_warnings,
    has_own_phases,
    read_config,
    schemes_yaml,
    write_served_config,
)
from otel_runtree.labels.potato.copies import ingested_items
from otel_runtree.labels.potato.items import ItemFolder
from otel_runtree.labels.potato.pausing import is_pause_wanted, using_files
from otel_runtree.labels.potato.project import API_KEY, CONFIG, LOG, ProjectError
from otel_runtree.labels.potato.server import Endpoint, PotatoServer, lock_project
from otel_runtree.labels.potato.watched import WatchedFolder
from otel_runtree.model.questions import DEFAULT_QUESTIONS, Question, QuestionsError, load_questions
from otel_runtree.model.settings import resolve, setting
from otel_runtree.sinks.settings import SinkSettings

# The folder is scanned this often, so that a new item reaches Potato with no delay that a person notices.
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
@questions_option
@click.option("--reopen", is_flag=True, help="With `phases` in your config: let those who ended the study back in.")
def annotate(folder: Path, questions_file: Path | None, reopen: bool, **given: Any) -> None:
    """Label runs as a team, in the annotation tool Potato.

    Potato starts on the items in DIR, and is given those that arrive later. Its project, with the config and the
    labels, is kept in DIR/.potato. Ctrl-C stops it.
    """
    settings, key = resolve(AnnotateSettings, given), resolve(SinkSettings, given).potato_api_key
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        questions = load_questions(folder, questions_file)
        project = projects.create(folder)
        with suppress(KeyboardInterrupt), lock_project(project):
            address = Endpoint(settings.host, settings.port)
            config = _configure(project, questions, address, settings.annotators_per_item, key)
            _Serving(folder, project, address, config, settings.by).run(reopen)
    except (ProjectError, QuestionsError, OSError) as error:
        print_stderr(error)
        raise SystemExit(1) from None


def _configure(
    project: Path, questions: Sequence[Question], address: Endpoint, per_item: int | None, key: str | None
) -> Config:
    if projects.is_edited(project / CONFIG):
        click.echo(f"Using {project / CONFIG} as you edited it. Delete it to get a fresh one.")
        if per_item or (key and key.encode() not in (project / CONFIG).read_bytes()):
            print_stderr("flags do not change an edited config; set num_annotators_per_item or api_key in it")
        if questions != DEFAULT_QUESTIONS:
            print_stderr("a questions file does not change an edited config; its annotation_schemes are asked")
    else:
        access = {"api_key": projects.api_key(project, key), "require_password": not address.is_loopback}
        projects.write_config(project, annotators_per_item=per_item, schemes=schemes_yaml(questions), **access)
    projects.write_style(project)
    if not address.is_loopback:
        projects.require_passwords(project)
    write_served_config(project, config := read_config(project))
    return config


def _prepare_annotators(project: Path, reopen: bool) -> None:
    if not (names := _listed(prepare_annotators(project, reopen))):
        return
    if reopen:
        click.echo(f"Reopened the queue for {names}.")
    else:
        print_stderr(f"Potato offers nothing more to {names}, who ended the study. Start with --reopen to change that.")


class _Serving:
    """Runs Potato until Ctrl-C, and stops it for as long as another command has to change the project."""

    def __init__(self, folder: Path, project: Path, address: Endpoint, config: Config, by: By) -> None:
        self._folder, self._project, self._address, self._config, self._by = folder, project, address, config, by
        self._session_key = secrets.token_hex()
        self._warned: set[str] = set()

    def run(self, reopen: bool) -> None:
        self._serve_until_paused(reopen=reopen, is_first=True)
        while True:
            click.echo("Potato has stopped while another command erases or masks runs. It will start again.")
            self._serve_until_paused(reopen=False, is_first=False)

    def _serve_until_paused(self, *, reopen: bool, is_first: bool) -> None:
        project = self._project
        with using_files(project):
            _prepare_annotators(project, reopen or not has_own_phases(self._config))
            items = ItemFolder(self._folder, print_stderr, self._by)
            with closing(WatchedFolder(project, items, () if is_first else open_copies(project))) as watched:
                for item in ingested_items(project, print_stderr):
                    watched.note(item)
                self._warn_of_bindings(watched)
                with closing(PotatoServer(project, self._address, self._session_key)) as server:
                    click.echo(f"Starting Potato on {len(watched)} item(s). Its log is {project / LOG}")
                    server.wait_until_ready()
                    click.echo(
                        f"Potato is ready at {self._address.url}, and new items in {self._folder} join its queue."
                    )
                    if is_first:
                        self._print_directions()
                    while not is_pause_wanted(project):
                        server.sleep_and_check(_POLL_SECONDS)
                        watched.update()
                        self._warn_of_bindings(watched)

    def _print_directions(self) -> None:
        if not projects.is_edited(self._project / CONFIG):
            click.echo(
                "  Sign in with any name." if self._address.is_loopback else "  Register with a name and a password."
            )
            click.echo(f"  The key for potato+http targets is in {self._project / API_KEY}")
        click.echo(f"  Ctrl-C stops Potato; `otel-runtree labels {self._folder}` reads the labels.")

    def _warn_of_bindings(self, watched: WatchedFolder) -> None:
        """Warn, once each, where the config's questions name agents or tools that do not fit the items."""
        for warning in binding_warnings(self._config, watched.names):
            if warning not in self._warned:
                self._warned.add(warning)
                print_stderr_line(warning)


def _listed(names: Iterable[str]) -> str:
    return one_line(", ".join(sorted(names)))
