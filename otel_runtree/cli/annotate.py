"""`otel-runtree annotate`."""

from __future__ import annotations

import secrets
import signal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from ssl import SSLContext
from typing import Annotated, Any

import click
from msgspec import Meta

from otel_runtree.cli.flags import flags_for, questions_option
from otel_runtree.cli.terminal import counted, one_line, print_stderr, print_stderr_line
from otel_runtree.drivers.offline.building import By
from otel_runtree.labels.potato import project as projects
from otel_runtree.labels.potato.access import (
    Accounts,
    asks_for_passwords,
    is_registration_open,
    tls_context,
    with_passwords,
)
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
from otel_runtree.labels.potato.pausing import using_files
from otel_runtree.labels.potato.project import API_KEY, CONFIG, LOG, ProjectError
from otel_runtree.labels.potato.proxy import password_proxy
from otel_runtree.labels.potato.server import Endpoint, PotatoServer, find_potato, lock_project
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
        "Listen at this address. Beyond loopback, only invited people get in.",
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
@click.option(
    "--invite", metavar="NAME", multiple=True, help="Make an account, and print its password. It can be repeated."
)
@click.option("--potato-api-key", metavar="VALUE", help="The key for Potato's ingest routes.  [default: a random one]")
@questions_option
@click.option("--reopen", is_flag=True, help="With `phases` in your config: let those who ended the study back in.")
def annotate(folder: Path, invite: tuple[str, ...], questions_file: Path | None, reopen: bool, **given: Any) -> None:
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
            config = _configure(project, questions, settings.annotators_per_item, key)
            served = _admit(project, config, address, invite)
            write_served_config(project, served)
            _Serving(folder, project, address, tls_context(project, config), served, settings.by).run(reopen)
    except (ProjectError, QuestionsError, OSError) as error:
        print_stderr(error)
        raise SystemExit(1) from None


def _configure(project: Path, questions: Sequence[Question], per_item: int | None, key: str | None) -> Config:
    if projects.is_edited(project / CONFIG):
        click.echo(f"Using {project / CONFIG} as you edited it. Delete it to get a fresh one.")
        if per_item or (key and key.encode() not in (project / CONFIG).read_bytes()):
            print_stderr("flags do not change an edited config; set num_annotators_per_item or api_key in it")
        if questions != DEFAULT_QUESTIONS:
            print_stderr("a questions file does not change an edited config; its annotation_schemes are asked")
    else:
        api_key = projects.api_key(project, key)
        projects.write_config(project, annotators_per_item=per_item, schemes=schemes_yaml(questions), api_key=api_key)
    projects.write_style(project)
    return read_config(project)


def _admit(project: Path, config: Config, address: Endpoint, invited: Sequence[str]) -> Config:
    """Invite people, say who can get in, and return the config that makes it so."""
    accounts = Accounts(project, config)
    # A proxy may be in front of a Potato on loopback, so a start without --invite must not open the project again.
    if address.is_loopback and not (invited or accounts.is_by_invitation or asks_for_passwords(config)):
        return config
    config = with_passwords(project, config, accounts)
    for name, password in accounts.invite(invited).items():
        click.echo(f"Invited {name}, whose password is {password}" if password else f"{name} keeps their password.")
    if accounts.names:
        click.echo(f"{accounts.path} has accounts for {_listed(accounts.names)}.")
    if is_registration_open(config):
        print_stderr("the config sets allow_all_users, so anyone who reaches Potato can register and read every run")
    elif accounts.is_used and not accounts.names:
        print_stderr("nobody can sign in yet; start again with --invite NAME for each person")
    return config


def _prepare_annotators(project: Path, reopen: bool) -> None:
    if not (names := _listed(prepare_annotators(project, reopen))):
        return
    if reopen:
        click.echo(f"Reopened the queue for {names}.")
    else:
        print_stderr(f"Potato offers nothing more to {names}, who ended the study. Start with --reopen to change that.")


@dataclass
class _Serving:
    """Runs Potato until Ctrl-C, and stops it for as long as another command has to change the project."""

    folder: Path
    project: Path
    address: Endpoint
    tls: SSLContext | None
    config: Config
    by: By
    session_key: str = field(default_factory=secrets.token_hex)
    warned: set[str] = field(default_factory=set)

    def run(self, reopen: bool) -> None:
        self._serve_until_paused(reopen=reopen, is_first=True)
        while True:
            click.echo("Potato has stopped while another command erases or masks runs. It will start again.")
            self._serve_until_paused(reopen=False, is_first=False)

    def _serve_until_paused(self, *, reopen: bool, is_first: bool) -> None:
        project = self.project
        with using_files(project) as is_pause_wanted:
            _prepare_annotators(project, reopen or not has_own_phases(self.config))
            items = ItemFolder(self.folder, print_stderr, self.by)
            with closing(WatchedFolder(project, items, () if is_first else open_copies(project))) as watched:
                for item in ingested_items(project, print_stderr):
                    watched.names.add(item)
                self._warn_of_bindings(watched)
                with self._running_potato(len(watched)) as server:
                    if is_first:
                        self._print_directions()
                    while not is_pause_wanted():
                        server.sleep_and_check(_POLL_SECONDS)
                        watched.update()
                        self._warn_of_bindings(watched)

    @contextmanager
    def _running_potato(self, item_count: int) -> Iterator[PotatoServer]:
        program, public, has_proxy = find_potato(self.project), self.address, asks_for_passwords(self.config)
        public.require_free()
        own = Endpoint.free_on_loopback() if has_proxy else public
        with closing(PotatoServer(program, self.project, own, self.session_key)) as server:
            click.echo(f"Starting Potato on {counted(item_count, 'item')}. Its log is {self.project / LOG}")
            server.wait_until_ready()
            with password_proxy(public, own, self.tls) if has_proxy else nullcontext():
                click.echo(f"Potato is ready at {public.url}, and new items in {self.folder} join its queue.")
                yield server

    def _print_directions(self) -> None:
        if not projects.is_edited(self.project / CONFIG):
            click.echo(
                f"  Sign in with {'a name and its password' if asks_for_passwords(self.config) else 'any name'}."
            )
            click.echo(f"  The key for potato+http targets is in {self.project / API_KEY}")
        click.echo(f"  Ctrl-C stops Potato; `otel-runtree labels {self.folder}` reads the labels.")

    def _warn_of_bindings(self, watched: WatchedFolder) -> None:
        """Warn, once each, where the config's questions name agents or tools that do not fit the items."""
        for warning in binding_warnings(self.config, watched.names):
            if warning not in self.warned:
                self.warned.add(warning)
                print_stderr_line(warning)


def _listed(names: Iterable[str]) -> str:
    return one_line(", ".join(sorted(names)))
