"""`otel-runtree select`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from otel_runtree.analysis.placing import covered_ids, placed_labels
from otel_runtree.analysis.select import add_reason, choose
from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.flags import flags_for
from otel_runtree.cli.item_reader import reads_paths
from otel_runtree.cli.matching import Matches, filters_items
from otel_runtree.cli.terminal import print_stderr, silence_stdout
from otel_runtree.drivers.offline.sending import Sender
from otel_runtree.labels.current import current_label_sets
from otel_runtree.labels.rows import JUDGES_STORE, LabelSet
from otel_runtree.labels.store import store_folder
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.modes import MODES_FILE, ModesError, read_modes
from otel_runtree.model.questions import QUESTIONS_FILE
from otel_runtree.model.settings import SettingError, resolve
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import open_sink, target_name
from otel_runtree.storage.copies import record_copy
from otel_runtree.storage.files import replace_file


@click.command(cls=SectionedCommand, sections={"Main options": "-n --to --where --since --by"})
@click.option(
    "-n", "count", metavar="N", type=click.IntRange(1), default=30, show_default=True, help="How many runs to choose."
)
@click.option(
    "--to",
    metavar="TARGET",
    multiple=True,
    help="A folder, a .jsonl file, - (the default), or the URL of a server or bucket that takes items.",
)
@click.option(
    "--controls",
    metavar="SHARE",
    type=click.FloatRange(0, 1),
    default=0.2,
    show_default=True,
    help="The share of the runs that is drawn at random.",
)
@click.option(
    "--seed", metavar="N", type=int, default=0, show_default=True, help="Another seed draws other random runs."
)
@click.option("--stratify", metavar="KEY", help="Take equally many from each version, agent, day or attribute value.")
@click.option("--include-labelled", is_flag=True, help="Also choose from the runs that a person has labelled.")
@click.option("--question", metavar="NAME", help="Count a run as labelled only if a person has answered this question.")
@filters_items
@reads_paths
@flags_for(SinkSettings)
def select(
    paths: tuple[str, ...],
    count: int,
    to: tuple[str, ...],
    controls: float,
    seed: int,
    stratify: str | None,
    include_labelled: bool,
    question: str | None,
    **given: Any,
) -> None:
    """Choose the runs that are most worth a person's time, each with the reason.

    PATHS are files or folders of items, or of anything else that `convert` reads, or - for the standard input.
    """
    targets = {target_name(target): target for target in to or ("-",)}
    for name in (targets.keys() - {"-"}).intersection(map(target_name, paths)):
        raise SettingError(f"cannot use {name} as a target: it is also an input, whose items would be changed")
    matches = Matches(paths, given)
    index, fail = matches.index, matches.fail
    labelled = set()
    if not include_labelled:
        folders = [store_folder(Path(name)) for name in targets if name != "-" and Path(name).exists()]
        label_sets = [found for folder in index.folders for found in current_label_sets(folder)]
        label_sets += [found for folder in folders for found in current_label_sets(folder, fail)]
        # A judge's labels are no reason to keep a run from people, who may be there to check the judge.
        by_people = (found for found in label_sets if found.store != JUDGES_STORE and found.labels)
        labelled = covered_ids(placed_labels(index, by_people), partial(_is_done, question))
    choices = choose(index, matches.condition, count, controls=controls, seed=seed, stratify=stratify, without=labelled)

    settings = resolve(SinkSettings, given)
    senders = [Sender(name, open_sink(target, settings), fail) for name, target in targets.items()]
    for sender in senders:
        record_copy("selection", paths, sender.name)
        with closing(sender):
            for rank, choice in enumerate(choices, 1):
                if item := index.current_item(choice.id):
                    add_reason(item, choice, index.signals(choice.id), rank, len(choices))
                    sender.send(FinishedTrace(item))
                else:
                    fail(f"{choice.id} was chosen, but its file has gone")
    for folder in (Path(name) for name in targets if name != "-" and Path(name).is_dir()):
        try:
            _copy_questions(index.folders, folder)
        except (OSError, ModesError) as error:
            fail(f"cannot copy the questions to {folder}: {error}")
    if any(sender.is_pipe_closed for sender in senders):
        silence_stdout()

    matching = [item_id for [item_id] in index.query(f"SELECT id FROM items WHERE {matches.condition}")]
    drawn = sum(choice.selection.method == "random" for choice in choices)
    left_out = len(labelled.intersection(matching))
    print_stderr(
        f"chose {len(choices):,} of {len(matching):,} runs: {len(choices) - drawn:,} by rank and {drawn:,} at random"
        + (f"; left out {left_out:,} with labels" if left_out else "")
        + (f"; there are no more, though -n asks for {count:,}" if len(choices) < count else "")
    )
    for sender in senders:
        if sender.name != "-":
            if sender.forgotten:
                print_stderr(f"left out {sender.forgotten:,} that `forget` has erased from {sender.name}")
            print_stderr(f"wrote {sender.sent:,} to {sender.name}{', but not the others' if sender.failed else ''}")
    sys.exit(1 if matches.has_failed else 0)


def _copy_questions(sources: Sequence[Path], target: Path) -> None:
    """Copy the questions and the failure modes, each only if the target has none. Raises OSError or ModesError."""
    for source in sources:
        if (source / QUESTIONS_FILE).is_file() and not (target / QUESTIONS_FILE).exists():
            replace_file(target / QUESTIONS_FILE, (source / QUESTIONS_FILE).read_bytes())
        if not (target / MODES_FILE).exists() and (found := read_modes(source)).modes:
            # The notes stay in the folder that has their labels.
            found.modes = [msgspec.structs.replace(mode, notes=[]) for mode in found.modes]
            replace_file(target / MODES_FILE, msgspec.json.encode(found))


def _is_done(question: str | None, label_set: LabelSet) -> bool:
    if question is None:
        return label_set.is_current
    return any(label.question == question and not label.stale for label in label_set.labels)
