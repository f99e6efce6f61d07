"""Potato's answers as sets of labels that know what was seen, on whichever route their items reached it.

Potato has an item for each conversation that a run was labelled in. One person's answers on all of those make one set,
in which a later answer replaces an earlier one. What they saw is recorded with the answers, or else it is what
Potato's copy holds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

from otel_runtree.labels.items import FolderItems
from otel_runtree.labels.joining import Related, joined_to_related
from otel_runtree.labels.potato.copies import Copies
from otel_runtree.labels.potato.state import (
    PROJECT_FOLDER,
    PotatoAnswers,
    own_item_id,
    parse_id,
    state_files,
    stored_answers,
)
from otel_runtree.labels.rows import Label, LabelSet, scale_point
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.erasure import WEBHOOK_PREFIX
from otel_runtree.model.item import read_item
from otel_runtree.model.questions import Question
from otel_runtree.model.seen import Seen, changes_since, fingerprint
from otel_runtree.sinks.potato.otlp_route import shown_turns
from otel_runtree.sinks.potato.safe_copy import original_item


class _Revision(NamedTuple):
    """One annotator's labels on one of Potato's items."""

    labels: list[Label]
    seen: Seen | None
    copy: Subjects | None


class PotatoLabels:
    def __init__(
        self, folder: Path, project: Path, on_error: Callable[[object], object], target: Path | None = None
    ) -> None:
        """`target` is as in `Copies`."""
        self._folder, self._on_error = folder, on_error
        is_target = target is None or target.resolve().is_relative_to(folder.resolve())
        self._holds_copies = project.name != PROJECT_FOLDER and is_target
        """True if a Potato of the user's own reads the folder, whose files are then those of a potato+folder target."""
        self._answers: defaultdict[str, list[PotatoAnswers]] = defaultdict(list)
        """By the item's own id, with those on earlier conversations first."""
        stored = (answers for path in state_files(project) for answers in stored_answers(path, on_error))
        for answers in sorted(stored, key=lambda answers: parse_id(answers.potato_id).number):
            self._answers[own_item_id(answers.potato_id)].append(answers)
        self._copies = Copies(project, self._answers.keys(), on_error, target)

    def label_sets(self) -> Iterator[LabelSet]:
        """The sets for the index, which joins them to its items. Only what is needed to do so is read."""
        items = FolderItems(self._folder, list(filter(self._is_from_otlp, self._answers)), lambda problem: None)
        for item_id in self._answers:
            yield from self._sets_on(item_id, items, (), with_text=False)

    def joined(self, asked: Sequence[Question]) -> Iterator[LabelSet]:
        """The sets, joined to their items as those are now."""
        problems: list[object] = []
        items = FolderItems(self._folder, self._answers, problems.append)
        scales = {question.name for question in asked if question.type == "scale"}
        for item_id in self._answers:
            if not (label_sets := list(self._sets_on(item_id, items, asked, with_text=True))):
                continue
            related, is_deleted = self._present(item_id, items)
            if is_deleted or not any(related):
                while problems:
                    self._on_error(problems.pop(0))
            for label_set in label_sets:
                # Where nothing shows what was seen, the labels are taken to be on the item as it is.
                if not label_set.seen and label_set.finished and (subjects := related.own or items.subjects(item_id)):
                    label_set.finished = dict.fromkeys(label_set.finished, subjects.seen)
            for result in joined_to_related(label_sets, related, asked):
                for row in result.labels:
                    row.value = scale_point(row.value) if row.scheme in scales else row.value
                    row.missing = "item" if is_deleted else row.missing
                yield result

    def _present(self, item_id: str, items: FolderItems) -> tuple[Related, bool]:
        """The item as it is now, and whether that is only the copy of one which has left the folder."""
        related = items.related(item_id)
        if related.own and self._holds_copies:
            return Related(Subjects(read_item(original_item(related.own.item.to_dict())))), False
        if items.subjects(item_id) or (related.holders and not self._is_from_otlp(item_id)):
            return related, False
        ingested_id = self._copies.last_ingested(item_id)
        if copy := self._copies.get(ingested_id or self._answers[item_id][-1].potato_id):
            return Related(Subjects(copy)), not ingested_id
        return related, False

    def _is_from_otlp(self, item_id: str) -> bool:
        return any(self._copies.is_from_otlp(answers.potato_id) for answers in self._answers[item_id])

    def _sets_on(
        self, item_id: str, items: FolderItems, asked: Sequence[Question], *, with_text: bool
    ) -> Iterator[LabelSet]:
        # Potato does not record that someone is done with an item, so we take them to be once they have answered these.
        needed = {question.name for question in asked if question.required} or {
            question.name for question in asked if question.turns is None and question.type in ("choice", "scale")
        }
        label_sets: dict[tuple[str, bool], LabelSet] = {}
        for answers in self._answers[item_id]:
            # The webhook numbers an item's conversations by itself, so its numbers do not compare with the others.
            key = answers.annotator, answers.potato_id.startswith(WEBHOOK_PREFIX)
            label_set = label_sets.setdefault(key, LabelSet("potato", answers.annotator, item_id, []))
            revision = self._revision(answers, items, with_text=with_text)
            name = None if revision.seen is None else fingerprint(revision.seen)
            label_set.labels = [
                *_not_replaced(label_set, answers, revision),
                *(replace(label, seen=name) for label in revision.labels),
            ]
            if name and revision.seen is not None:
                label_set.seen[name] = revision.seen
            if answers.schemes and needed <= answers.schemes:
                label_set.finished = dict.fromkeys((question.name for question in asked), revision.seen or ())
        return (label_set for label_set in label_sets.values() if label_set.labels)

    def _revision(self, answers: PotatoAnswers, items: FolderItems, *, with_text: bool) -> _Revision:
        item = self._copies.get(answers.potato_id) if with_text or answers.seen is None else None
        if item is None:
            return _Revision(answers.labels, answers.seen, None)
        copy = Subjects(item)
        seen = copy.seen if answers.seen is None else answers.seen
        # A copy can change between the loading of a page and the first answer on it. Its other turns still hold.
        unchanged = {None, *(turn.id for turn in set(seen).intersection(copy.seen))}
        labels = [
            replace(label, **asdict(subject))
            if label.turn_id in unchanged and (subject := copy.get(label.turn_id))
            else label
            for label in answers.labels
        ]
        is_from_otlp = answers.seen is None and self._copies.is_from_otlp(answers.potato_id)
        if is_from_otlp and (own := items.subjects(own_item_id(answers.potato_id))):
            seen, turn_ids = _in_own_turns(copy, own)
            labels = [replace(label, turn_id=turn_ids.get(label.turn_id or "", label.turn_id)) for label in labels]
        return _Revision(labels, seen, copy)


def _not_replaced(earlier: LabelSet, answers: PotatoAnswers, later: _Revision) -> list[Label]:
    """Those of an annotator's labels that stand after their answers on a later conversation."""
    if answers.seen is not None:
        # Such a page began with the earlier labels on turns, so one that it lacks has been taken back.
        return [label for label in earlier.labels if label.scheme not in answers.schemes]
    later_ids: dict[str | None, dict[str, str]] = {}
    if later.copy and later.seen is not None:
        later_ids = {name: changes_since(seen, later.copy.item, later.seen).ids for name, seen in earlier.seen.items()}
    answered = {(label.scheme, label.turn_id) for label in later.labels}
    return [
        label
        for label in earlier.labels
        if (label.scheme, label.turn_id and later_ids.get(label.seen, {}).get(label.turn_id, "")) not in answered
    ]


def _in_own_turns(copy: Subjects, own: Subjects) -> tuple[Seen, dict[str, str]]:
    """What the item that Potato built on its OTLP route shows of our own, and our ids for the turns that both have.

    Potato's turns differ from ours in ids and in words, so they are compared with what it would build from our item.
    """
    expected, texts = shown_turns(own.item), [turn.text for turn in copy.item.conversation]
    matcher = SequenceMatcher(None, texts, [turn.text for turn in expected], autojunk=False)
    matches = {old + step: new + step for old, new, size in matcher.get_matching_blocks() for step in range(size)}
    unread = {
        position for new in set(range(len(expected))) - set(matches.values()) for position in expected[new].positions
    }
    read = [turn for position, turn in enumerate(own.seen) if position not in unread]
    # A turn that our item no longer has gets a digest that no turn has.
    gone = [replace(turn, digest="gone") for old, turn in enumerate(copy.seen) if old not in matches]
    ids = {copy.seen[old].id: own.seen[expected[new].positions[-1]].id for old, new in matches.items()}
    return (*read, *gone), ids
