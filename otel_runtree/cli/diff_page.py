"""The options with which `diff` shows its cases side by side, and what it prints of people's choices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from otel_runtree.analysis.diff.attempts import Side
from otel_runtree.analysis.diff.changes import CaseChange
from otel_runtree.analysis.diff.choices import CaseChoices
from otel_runtree.cli.flags import Command
from otel_runtree.cli.pages import Serving, check_page_name, labels_folder, person_name, serving_options
from otel_runtree.cli.terminal import counted, print_stderr, print_stderr_line, write_file
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.settings import resolve
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.pipeline.privacy.redact import Redactor


def page_options(command: Command) -> Command:
    """Add the page's options. The functions below take them from the command's keyword arguments."""
    view = click.option("--view", is_flag=True, help="Show each case's two runs side by side, in the browser.")
    annotator = click.option(
        "--annotator",
        metavar="NAME",
        type=person_name,
        help="Choose the better run of each case in the browser, blind, under this name.",
    )
    out = click.option(
        "--out",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Also write the side-by-side page, as one self-contained .html file.",
    )
    return view(annotator(serving_options(out(command))))


def is_served(given: Mapping[str, Any]) -> bool:
    return bool(given["view"]) or Serving.of(given).takes_labels


def check_page_options(paths: Sequence[str], given: Mapping[str, Any], *, asks_for_report: bool) -> None:
    check_page_name(given["out"], serving := Serving.of(given))
    if is_served(given) and (asks_for_report or given["out"]):
        raise click.UsageError("--view and --annotator serve a page, and go with no gate, form of report or --out")
    if not is_served(given) and serving != Serving():
        raise click.UsageError("--host, --port, --public-url and --open need --view")
    _choices_folder(paths, given)


def serve_page(a: Side, b: Side, changes: Sequence[CaseChange], paths: Sequence[str], given: Mapping[str, Any]) -> None:
    from otel_runtree.cli.page_server import listen, serve_pages
    from otel_runtree.viewer.page import DIFF_PAGE, render
    from otel_runtree.viewer.server import ServedPage
    from otel_runtree.viewer.side_by_side import ChoosingSite, DiffSite, pairs_to_choose

    listener, names = listen(serving := Serving.of(given)), _names(a, b, given)
    choices = CaseChoices(a, b, print_stderr_line)
    pairs = pairs_to_choose(choices, changes) if serving.takes_labels else []
    print_stale_choices(choices)

    def page_for(annotator: str | None) -> ServedPage:
        if annotator is None:
            return ServedPage(render(" → ".join(names), page=DIFF_PAGE), DiffSite((a, b), names, changes))
        html = render("Which is better?", labelling={"annotator": annotator}, page=DIFF_PAGE)
        return ServedPage(html, ChoosingSite(choices.store, pairs, annotator))

    serve_pages(page_for, serving, _choices_folder(paths, given), listener)


def save_page(a: Side, b: Side, changes: Sequence[CaseChange], given: Mapping[str, Any]) -> None:
    from otel_runtree.viewer.page import DIFF_PAGE, PageTooLarge, saved_page
    from otel_runtree.viewer.side_by_side import DiffSite

    names = _names(a, b, given)
    try:
        write_file(given["out"], saved_page(" → ".join(names), DiffSite((a, b), names, changes).saved(), DIFF_PAGE))
    except PageTooLarge as error:
        raise click.ClickException(f"{error}; choose fewer runs with --where or --since, or use --view") from None
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    print_stderr_line(f"wrote {counted(len(changes), 'case')} to {given['out']}")


def print_stale_choices(choices: CaseChoices) -> None:
    if choices.stale:
        print_stderr(f"left out {counted(choices.stale, 'stale choice')}, since a run changed after the choosing")


def _choices_folder(paths: Sequence[str], given: Mapping[str, Any]) -> Path | None:
    """B's folder, or None if nobody is to choose."""
    return labels_folder(paths if given["sides"] else paths[-1:]) if Serving.of(given).takes_labels else None


def _names(a: Side, b: Side, given: Mapping[str, Any]) -> list[str]:
    """A saved page may be sent to other people, so it has only the end of a path, and a condition is redacted."""
    if given["sides"]:
        return [Redactor(resolve(ItemSettings, given)).text(mend_surrogates(side.name)) for side in (a, b)]
    return [mend_surrogates(Path(side.name).absolute().name) for side in (a, b)]
