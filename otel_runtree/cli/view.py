"""`otel-runtree view`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import click

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.judge_rates import JudgeRate
from otel_runtree.cli import judge_tables
from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.flags import questions_option, warn_of_flags_that_need_spans
from otel_runtree.cli.item_reader import reads_paths
from otel_runtree.cli.matching import filters_items, ids_option
from otel_runtree.cli.pages import (
    LABELLING_FLAGS,
    Serving,
    check_page_name,
    labels_folder,
    person_name,
    serving_options,
)
from otel_runtree.cli.progress import ProgressLine
from otel_runtree.cli.terminal import counted, one_line, print_stderr, print_stderr_line, write_file
from otel_runtree.drivers.offline.building import ConvertSettings
from otel_runtree.labels.store import LabelStore
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.questions import Question, QuestionsError, load_questions
from otel_runtree.model.settings import resolve
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.pipeline.privacy.redact import Redactor
from otel_runtree.storage.copies import record_copy
from otel_runtree.viewer.assignments import Assignments
from otel_runtree.viewer.catalog import Catalog
from otel_runtree.viewer.labelling import Labelling, binding_warnings
from otel_runtree.viewer.page import PageTooLarge, check_size, render, saved_page
from otel_runtree.viewer.scope import Scope
from otel_runtree.viewer.watcher import IndexWatcher

# A shell glob can give hundreds of paths, so the page's title names only the first few.
_PATHS_IN_TITLE = 3
# This many runs tell a saved page's size well enough, and take a fraction of a second to read.
_RUNS_SAMPLED = 100


class _Study(NamedTuple):
    """What all annotators share."""

    folder: Path
    questions: Sequence[Question]
    store: LabelStore
    assignments: Assignments | None


@click.command(
    cls=SectionedCommand,
    sections={
        "Main options": "--annotator --where --since --id --by --out",
        "Labelling as a team": "--invite --annotators-per-item --host --port --public-url --user-header",
    },
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write one self-contained .html file, and start no server.",
)
@click.option(
    "--annotator",
    metavar="NAME",
    type=person_name,
    help="Label the runs under this name. The labels are stored beside them.",
)
@serving_options
@click.option(
    "--annotators-per-item",
    "per_item",
    metavar="N",
    type=click.IntRange(min=1),
    help="Give each run to this many people.  [default: everyone]",
)
@questions_option
@ids_option
@filters_items
@reads_paths
def view(
    paths: tuple[str, ...],
    out: Path | None,
    per_item: int | None,
    questions_file: Path | None,
    ids: tuple[str, ...],
    where: str | None,
    since: str | None,
    **given: Any,
) -> None:
    """Read runs in the browser, and note or label what went wrong.

    PATHS are files or folders of items, or of anything else that `convert` reads, or - for the standard input. New
    runs appear in the page as they arrive.
    """
    check_page_name(out, serving := Serving.of(given))
    if (questions_file or per_item) and not serving.takes_labels:
        raise click.UsageError(f"{'--annotators-per-item' if per_item else '--questions'} needs {LABELLING_FLAGS}")
    for path in () if out else paths:
        if path != "-" and not Path(path).exists():
            raise click.ClickException(f"{one_line(path)}: no such file or folder")
    settings = resolve(ConvertSettings, given)
    index = Index(paths, resolve(ItemSettings, given), settings.by, settings.follow_links)
    study = _study(index, labels_folder(paths), questions_file, per_item) if serving.takes_labels else None
    # The title has only the last part of each path, because a saved page may be sent to other people.
    title = mend_surrogates(", ".join(Path(path).absolute().name for path in paths[:_PATHS_IN_TITLE]))

    def draw_command(rate: JudgeRate, runs: int) -> str:
        return mend_surrogates(
            judge_tables.draw_command(rate, judge_tables.RatedRuns(paths, where, since, runs, index))
        )

    catalog = Catalog(index, Scope(ids, where, since), draw_command=draw_command)
    if catalog.scope.flags:
        _check_scope(catalog)
    if out:
        _save(catalog, given, title, out)
    else:
        _serve(catalog, given, study, title, serving)


def _study(index: Index, folder: Path, questions_file: Path | None, per_item: int | None) -> _Study:
    try:
        questions, store = load_questions(folder, questions_file), LabelStore(folder)
    except QuestionsError as error:
        raise click.ClickException(one_line(str(error))) from None
    return _Study(folder, questions, store, Assignments(index, folder, store, per_item) if per_item else None)


def _check_scope(catalog: Catalog) -> None:
    """Read the runs, and raise SettingError for a condition that cannot be used or an id that no run has."""
    index, scope, progress = catalog.index, catalog.scope, ProgressLine()
    if scope.where is not None and not index.version:
        # A mistake in the condition is reported before the long first reading, not after it.
        index.where(scope.where)
    try:
        index.update(progress.show)
    finally:
        progress.clear()
    index.with_ids(scope.ids)
    if scope.reads_labels:
        catalog.labels.fill_tables()
    scope.condition(index)


def _save(catalog: Catalog, given: Mapping[str, Any], title: str, out: Path) -> None:
    with closing(catalog.index) as index:
        index.update()
        if index.has_stored_items:
            warn_of_flags_that_need_spans(given)
        for problem in (problems := [*index.problems, *catalog.problems]):
            print_stderr_line(problem)
        if catalog.totals()[0] or not problems:
            # A condition may quote what the runs are redacted of, such as a user's address.
            narrowed_by = list(map(Redactor(resolve(ItemSettings, given)).text, catalog.scope.flags))
            written = _write_page(catalog, title, narrowed_by, out)
            record_copy("export", index.paths, out)
            print_stderr(f"wrote {counted(written, 'run')} to {out}")
    sys.exit(1 if problems else 0)


def _write_page(catalog: Catalog, title: str, narrowed_by: list[str], out: Path) -> int:
    """Returns the number of runs on the page."""
    runs, written, progress = catalog.totals()[0], 0, ProgressLine()

    def items() -> Iterator[object]:
        nonlocal written
        for written, item in enumerate(catalog.saved_items(), 1):
            progress.show("saving", written, runs)
            yield item

    try:
        with progress:
            if runs > _RUNS_SAMPLED:
                check_size(catalog.saved_items(_RUNS_SAMPLED), runs)
            write_file(out, saved_page(title, {"items": items(), "narrowed_by": narrowed_by}))
    except PageTooLarge as error:
        raise click.ClickException(
            f"cannot save {counted(runs, 'run')}: {error}; choose fewer with --since, --where or --id, "
            "or with `otel-runtree select`, or leave out --out to serve them all"
        ) from None
    return written


def _serve(catalog: Catalog, given: Mapping[str, Any], study: _Study | None, title: str, serving: Serving) -> None:
    from otel_runtree.cli.page_server import listen, serve_pages
    from otel_runtree.viewer.routes import Routes
    from otel_runtree.viewer.server import ServedPage

    listener, index, without_scores = listen(serving), catalog.index, catalog.without_scores()
    watcher = IndexWatcher(index, print_stderr_line)

    def check_settings() -> None:
        if index.has_stored_items:
            warn_of_flags_that_need_spans(given)
        for warning in binding_warnings(study.questions, index.items()) if study else ():
            print_stderr_line(warning)

    def follow() -> None:
        watcher.refresh()
        threading.Thread(target=check_settings, daemon=True).start()
        watcher.watch()

    def page_for(annotator: str | None) -> ServedPage:
        if study and annotator:
            labelling = Labelling(index, study.folder, study.store, annotator, study.questions)
            routes = Routes(without_scores, watcher, labelling, study.assignments)
        else:
            routes = Routes(catalog, watcher)
        return ServedPage(render(title, labelling=routes.embedded_labelling()), routes)

    threading.Thread(target=follow, daemon=True).start()
    serve_pages(page_for, serving, study.folder if study else None, listener)
