"""Two versions of a shop's agent, for the tests of the side-by-side page, of choices and of preference pairs."""

import json
from pathlib import Path

import click
import msgspec

from otel_runtree.analysis.diff import changes
from otel_runtree.analysis.diff.choices import CaseChoices
from otel_runtree.cli.sides import two_sides, verdicts_of
from otel_runtree.model.item_parts import Turn
from otel_runtree.viewer.side_by_side import ChoosingSite, DiffSite, pairs_to_choose
from tests.analysis.made_items import answer, call, item_of, user, write


def system(text):
    return Turn(speaker="System", step_type="system", text=text, run_id="run-clerk", agent_id="clerk")


def thought(text):
    return Turn(speaker="Agent", step_type="thought", text=text, run_id="run-clerk", agent_id="clerk")


def order(number, version, *steps, reply=None, id=None, **keys):
    """The answer names its version, unless another `reply` is given."""
    opening = system(f"You are clerk {version}."), user(f"Where is order {number}?")
    steps = steps or [call("find", "late", order=number)]
    ending = answer(reply or f"It is late, says {version}.")
    return item_of(*opening, *steps, ending, id=id or f"{version}-{number}", version=version, **keys)


def folders(tmp_path, **items_by_name):
    return [Path(write(tmp_path / name, *items)) for name, items in items_by_name.items()]


def site(*paths, annotator=None, compare=None):
    """It must be called inside the context of a command, which closes the indexes."""
    a, b, _ = two_sides(list(map(str, paths)), {"sides": compare})
    found = changes.diff(a, b, verdicts_of([a, b], {"passes": ()}))
    if not annotator:
        return DiffSite((a, b), "ab", found)
    choices = CaseChoices(a, b, print)
    return ChoosingSite(choices.store, pairs_to_choose(choices, found), annotator)


def command_context():
    return click.Context(click.Command("diff"))


def sent(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def choose(*paths, annotator="ann", compare=None, **better_by_number):
    """Choose as the page does. `_3="v2"` prefers, for order 3, the run whose answer has those letters."""
    with command_context():
        page = site(*paths, annotator=annotator, compare=compare)
        for number, better in better_by_number.items():
            [listed] = (case for case in page.cases() if case.task == f"Where is order {number[1:]}?")
            detail = page.case({"id": listed.id})
            if better not in ("equal", None):
                better = "first" if better in detail.sides[0].answer else "second"
            page.choose({}, json.dumps({"id": listed.id, "shown": detail.shown, "better": better}).encode())
