"""The rows of `labels --agreement` as a few lines for a person."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import click

from otel_runtree.cli.terminal import one_line
from otel_runtree.labels.agreement import AgreementRow

# The rows have every disagreement, and the whole of each text.
_DISAGREEMENTS_SHOWN, _TEXT_WIDTH = 10, 60


def report_agreement(rows: Sequence[AgreementRow]) -> None:
    for scheme, group in groupby(rows, lambda row: row.scheme):
        whole, *others = group
        if not whole.units:
            _say(f"{scheme}: nothing was answered by two annotators")
            continue
        _say(f"{scheme}: {_coefficient(whole)}")
        for row in others:
            if row.kind == "kappa" and row.option == whole.option:
                _say(f"  {' and '.join(row.annotators)}: {_coefficient(row)}")
            elif row.kind == "alpha":
                _say(f"  {row.option}: {_coefficient(row)}")
        disagreements = [row for row in others if row.kind == "disagreement"]
        for row in disagreements[:_DISAGREEMENTS_SHOWN]:
            turn = "" if row.turn is None else f" turn {row.turn}"
            votes = "; ".join(f"{name}: {_answer(vote)}" for name, vote in (row.votes or {}).items())
            majority = "no majority" if row.value is None else f"majority: {_answer(row.value)}"
            _say(f"  differ on {row.item_id}{turn}  {(row.text or '')[:_TEXT_WIDTH]}")
            _say(f"    {votes}  ({majority})")
        if len(disagreements) > _DISAGREEMENTS_SHOWN:
            _say(f"  and on {len(disagreements) - _DISAGREEMENTS_SHOWN} more, which are in the rows")


def _coefficient(row: AgreementRow) -> str:
    value = "undefined, since no answer varies" if row.value is None else f"{row.value:.2f}"
    return f"{row.kind} {value} (agreed on {row.agreed} of {row.units})"


def _answer(value: Any) -> str:
    return (", ".join(value) or "none") if isinstance(value, list) else str(value)


def _say(line: str) -> None:
    click.echo(one_line(line), err=True)
