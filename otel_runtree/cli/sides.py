"""The two sides that `stats --compare`, `diff` and the export of preferences compare, and what decides a pass."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import Any, NamedTuple

import click

from otel_runtree.analysis.diff.attempts import Side
from otel_runtree.analysis.diff.verdicts import Rule, Verdicts
from otel_runtree.cli.flags import Command
from otel_runtree.cli.matching import Matches, time_of
from otel_runtree.cli.terminal import counted, one_line, print_stderr_line
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.settings import SettingError

_LOOKS_LIKE_SQL = re.compile(r"[=<>(]|\s(?:like|is|in|between|glob)\s", re.IGNORECASE)
_VERSIONS_LISTED = 10
_ANSWERS_LISTED = 5

compare_option = click.option(
    "--compare",
    "sides",
    nargs=2,
    metavar="A B",
    help="Say what changed from A to B. Each is a version, a prompt's version, a day, a period "
    "(2026-03-01..2026-03-08, 48h..24h, 24h..) or an SQL condition.",
)


def rule_options(command: Command) -> Command:
    """Add `--question` and `--passes`. `verdicts_of` takes them from the command's keyword arguments."""
    question = click.option(
        "--question",
        metavar="NAME",
        help="The question or score that says whether a run passed.  [default: the first question, as in verdict]",
    )
    passes = click.option(
        "--passes",
        metavar="ANSWER",
        multiple=True,
        help="An answer that passes, or a bound such as '>=4'. It can be repeated.  [default: success, good, pass...]",
    )
    return question(passes(command))


class TwoSides(NamedTuple):
    a: Side
    b: Side
    has_failed: bool
    """True if some input could not be read."""


def two_sides(paths: Sequence[str], given: Mapping[str, Any]) -> TwoSides:
    """Two paths, or the two parts of any paths that `--compare` names."""
    if compared := given["sides"]:
        matches = Matches(paths, given)
        a, b = (Side(side, matches.index, condition_of(side, matches)) for side in compared)
        # A run would be paired with itself, and so could never be seen to break.
        if shared := runs_in_both(matches, a.condition, b.condition):
            raise click.ClickException(f"cannot compare: {counted(shared, 'run')} would be on both sides")
        return _checked(a, b, has_failed=matches.has_failed)
    if len(paths) != 2:
        raise click.UsageError("name two files or folders, or give --compare A B for two sides of one")
    both = [Matches([path], given) for path in paths]
    a, b = (Side(mend_surrogates(path), own.index, own.condition) for path, own in zip(paths, both, strict=True))
    return _checked(a, b, has_failed=any(matches.has_failed for matches in both))


def _checked(a: Side, b: Side, *, has_failed: bool) -> TwoSides:
    for side in (a, b):
        query = f"SELECT id FROM items WHERE warning(warnings, 'several_cases') AND {side.condition} LIMIT 1"
        for [item_id] in side.index.query(query):
            raise click.ClickException(one_line(f"cannot compare: the run {item_id} holds several cases in one trace"))
    return TwoSides(a, b, has_failed)


def verdicts_of(sides: Sequence[Side], given: Mapping[str, Any]) -> Verdicts:
    """It prints which answers decide nothing."""
    question = given.get("question")
    verdicts = Verdicts([side.index for side in sides], Rule(question and mend_surrogates(question), given["passes"]))
    if unread := verdicts.unread_answers:
        answers = ", ".join(answer for answer, _ in unread.most_common(_ANSWERS_LISTED))
        print_stderr_line(
            f"left out {counted(unread.total(), 'answer')} to {verdicts.question} that may or may not pass "
            f"({answers}); name those that pass with --passes"
        )
    return verdicts


def runs_in_both(matches: Matches, a: str, b: str) -> int:
    return int(matches.index.query(f"SELECT count(*) FROM items WHERE {a} AND {b}")[0][0])


def condition_of(side: str, matches: Matches) -> str:
    """The SQL condition for the matching runs on one side of `--compare`."""
    return f"{matches.condition} AND {_own_condition(side, matches)}"


def _own_condition(side: str, matches: Matches) -> str:
    """A version that some run has is never read as a date."""
    index = matches.index
    versions: list[str] = []
    for column in ("version", "prompt_version"):
        values = [value for [value] in index.query(f"SELECT DISTINCT {column} FROM items WHERE {column} NOT NULL")]
        if matching := [
            value for value in values if value == side or (column != "version" and _names_prompt(side, value))
        ]:
            listed = ", ".join(f"CAST(x'{value.encode().hex()}' AS TEXT)" for value in matching)
            return f"number IN (SELECT number FROM items WHERE {column} IN ({listed}))"
        versions += sorted(values)[-_VERSIONS_LISTED:]
    if _LOOKS_LIKE_SQL.search(side):
        return index.where(side)
    with suppress(ValueError, OverflowError):
        start, end = _period(side)
        return f"number IN (SELECT number FROM items WHERE started_at >= '{start}' AND started_at < '{end}')"
    known = ", ".join(versions) or "no run has one"
    raise SettingError(f"cannot compare {side!r}: it is no version ({known}), day, period or SQL condition")


def _names_prompt(side: str, prompt_version: str) -> bool:
    """Whether a side names one of a run's prompts, as `name@version` or by the version alone."""
    return any(side == prompt or prompt.endswith(f"@{side}") for prompt in prompt_version.split(", "))


def _period(text: str) -> tuple[str, str]:
    """The start and the exclusive end of a day or of a `start..end` period. Raises ValueError."""
    start, dots, end = text.partition("..")
    if not dots:
        end = str(date.fromisoformat(start) + timedelta(days=1))
    return time_of(start or str(date.min)), time_of(end or str(date.max))
