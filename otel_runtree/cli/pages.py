"""The options with which `view` and `diff` serve a page or save it, and their checks."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import click
from yarl import URL

from otel_runtree.cli.flags import Command
from otel_runtree.drivers.offline.bucket_copy import copies_folder
from otel_runtree.labels.rows import invitation_problem
from otel_runtree.labels.store import store_folder
from otel_runtree.model.jsontext import mend_surrogates

LOOPBACK = "127.0.0.1"
LABELLING_FLAGS = "--annotator, --invite or --user-header"
# The secret has no flag, because every account on the machine can read a command line.
_PROXY_SECRET_VARIABLE = "OTEL_RUNTREE_PROXY_SECRET"
# Nothing limits the guesses, so the secret must be too long to guess.
_MIN_SECRET_CHARACTERS = 16


@dataclass(frozen=True)
class Serving:
    """Where a page is served, and who labels through it."""

    host: str = LOOPBACK
    port: int = 0
    launch: bool | None = None
    public_url: URL | None = None
    annotator: str | None = None
    invited: tuple[str, ...] = ()
    user_header: str | None = None
    proxy_secret: str = field(default="", repr=False)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Serving:
        """Take the options from a command's keyword arguments."""
        options = {option.name: given[option.name] for option in fields(cls) if option.name in given}
        for position, name in enumerate(given["invited"]):
            if problem := invitation_problem(name, [given["annotator"] or "", *given["invited"][:position]]):
                raise click.UsageError(problem)
        return cls(**options, proxy_secret=_proxy_secret() if given["user_header"] else "")

    @property
    def is_for_team(self) -> bool:
        return bool(self.invited or self.user_header)

    @property
    def takes_labels(self) -> bool:
        return self.is_for_team or self.annotator is not None


def serving_options(command: Command) -> Command:
    """Add the options of `Serving`, except `--annotator`, which each command describes in its own words."""
    options = [
        click.option(
            "--invite",
            "invited",
            metavar="NAME",
            type=person_name,
            multiple=True,
            help="Print a personal link with which this person labels. It can be repeated.",
        ),
        click.option(
            "--user-header",
            metavar="NAME",
            type=_header_name,
            help=f"Take each annotator's name from this header of your proxy. It needs {_PROXY_SECRET_VARIABLE}.",
        ),
        click.option("--host", metavar="HOST", default=LOOPBACK, show_default=True, help="Listen at this address."),
        click.option(
            "--port",
            metavar="PORT",
            type=click.IntRange(0, 65535),
            default=0,
            help="Listen at this port.  [default: any free one]",
        ),
        click.option(
            "--public-url", metavar="URL", type=_public_url, help="The address under which your team opens the page."
        ),
        click.option("--open/--no-open", "launch", default=None, help="Start the browser.  [default: in a terminal]"),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def person_name(text: str) -> str:
    """The name as it is stored."""
    if not text.strip():
        raise click.BadParameter("the name is empty")
    return mend_surrogates(text.strip())


def check_page_name(out: Path | None, serving: Serving) -> None:
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("the name must end in .html", param_hint="--out")
    if out and serving.takes_labels:
        raise click.UsageError(f"a saved page cannot store labels, so --out does not go with {LABELLING_FLAGS}")


def labels_folder(paths: Sequence[str]) -> Path:
    """It is a usage error if nothing can be stored beside the paths."""
    if len(paths) > 1 or not (Path(paths[0]).is_dir() or Path(paths[0]).is_file()):
        raise click.UsageError("labels are stored beside the runs, so labelling needs one folder or file")
    if Path(paths[0]).is_relative_to(copies_folder()):
        raise click.UsageError("labels are stored beside the runs, so first: otel-runtree convert s3://... --to FOLDER")
    return store_folder(Path(paths[0]))


def _header_name(text: str) -> str:
    if not re.fullmatch(r"[\w-]+", text, re.ASCII):
        raise click.BadParameter(f"{text!r} is no name of a header, such as X-Forwarded-User")
    return text


def _public_url(text: str) -> URL:
    """Its path ends in a slash, since the page's routes are relative to it."""
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host or url.user or url.query or url.fragment:
        raise click.BadParameter("write an address such as https://labels.example.com/runs/")
    return url.with_path(f"{url.path.rstrip('/')}/")


def _proxy_secret() -> str:
    secret = os.environ.get(_PROXY_SECRET_VARIABLE, "").strip()
    if len(secret) < _MIN_SECRET_CHARACTERS:
        raise click.UsageError(
            f"anyone can send a header, so --user-header needs a secret of at least {_MIN_SECRET_CHARACTERS} "
            f"characters in {_PROXY_SECRET_VARIABLE}, which the proxy sends too"
        )
    return secret
