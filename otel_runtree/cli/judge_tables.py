"""What `stats` and `judge` print about judges: their rates, their check against people, and what to do next."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.judge_rates import JudgeRate, Share
from otel_runtree.cli.tables import percent, print_table
from otel_runtree.cli.terminal import counted, one_line

# This keeps the table of a key with many values, such as `user`, on one screen. `--json` has every row.
_ROWS_SHOWN = 31


class RatedRuns(NamedTuple):
    """The runs that the rates were asked for."""

    paths: Sequence[str]
    where: str | None
    since: str | None
    runs: int
    source: Index


def print_rates(rates: Sequence[JudgeRate], by_group: Mapping[str, Sequence[JudgeRate]], rated: RatedRuns) -> None:
    for by, listed in {"": rates, **by_group}.items() if rates else ():
        click.echo()
        header = ["answer", "judge", by, "runs", "raw", "corrected", "true positive rate", "true negative rate"]
        print_table(header, [_row(rate, is_grouped=bool(by)) for rate in listed[:_ROWS_SHOWN]], "<<<>><<<")
        if len(listed) > _ROWS_SHOWN:
            click.echo(f"and {len(listed) - _ROWS_SHOWN:,} more, which --json prints")
    for question, judge in dict.fromkeys((rate.question, rate.judge) for rate in rates):
        same = [rate for rate in rates if (rate.question, rate.judge) == (question, judge)]
        for line in filter(None, (_on_disagreements(same, rated), _on_missing_labels(same[0], rated))):
            click.echo("\n" + "\n".join(map(one_line, line)))


def _row(rate: JudgeRate, *, is_grouped: bool) -> list[str]:
    group = ("(none)" if rate.group is None else rate.group) if is_grouped else ""
    lacking = f"needs {counted(rate.labels_needed, 'label')}" if rate.labels_needed else "no random sample"
    return [
        *(f"{rate.question}={rate.answer}", rate.judge, group, f"{rate.runs:,}", percent(rate.raw)),
        _share(rate.corrected) or lacking,
        *map(_share, (rate.true_positive_rate, rate.true_negative_rate)),
    ]


def _share(share: Share | None) -> str:
    return f"{percent(share.value)} ({share.low * 100:.0f} to {share.high:.0%}, n={share.of:,})" if share else ""


def _on_disagreements(rates: Sequence[JudgeRate], rated: RatedRuns) -> list[str]:
    if not (differing := {item_id for rate in rates for item_id in rate.disagreements}):
        return []
    question, judge = rates[0].question, rates[0].judge
    condition = f"label({_text(question)}) != {_judge_call(rates[0])}"
    return [
        f"People and {judge} differ on {question} in {counted(len(differing), 'run')}. To read them:",
        f"  {_command('view', rated, condition)}",
    ]


def _on_missing_labels(rate: JudgeRate, rated: RatedRuns) -> list[str]:
    if not rate.labels_needed:
        return []
    start = f"To correct the rate of {rate.judge} on {rate.question},"
    return [
        f"{start} people must answer it on {counted(rate.labels_needed, 'more random run')}. To draw them:",
        f"  {draw_command(rate, rated)}",
        "Then label that folder in the viewer" + ("." if _review_folder(rated) else ", and name it here too."),
    ]


def draw_command(rate: JudgeRate, rated: RatedRuns) -> str:
    """The command that draws the runs whose labels the corrected rate lacks."""
    review = _review_folder(rated)
    sources = rated._replace(paths=rated.paths[:-1]) if review else rated
    select = _command("select", sources, f"{_judge_call(rate)} NOT NULL" if rate.runs < rated.runs else None)
    target = review or ("random/" if Path(rated.paths[0]).resolve() == Path("review").resolve() else "review/")
    flags = "--question", rate.question, "-n", str(rate.labels_needed), "--controls", "1", "--to", target
    return f"{select} {shlex.join(flags)}"


def _review_folder(rated: RatedRuns) -> str | None:
    """The last of several paths, if `select` wrote all its runs. People's questions are there, so more can go there."""
    last = Path(rated.paths[-1])
    if len(rated.paths) == 1 or not last.is_dir():
        return None
    # An index by session has joined the runs, and does not know their files.
    by_trace = rated.source if rated.source.by == "trace" else rated.source.in_other_shape()
    unranked = "SELECT 1 FROM copies WHERE rank IS NULL AND substr(path, 1, length(:folder)) = :folder LIMIT 1"
    return None if by_trace.query(unranked, {"folder": os.fsencode(f"{last.absolute()}{os.sep}")}) else rated.paths[-1]


def _command(name: str, rated: RatedRuns, condition: str | None) -> str:
    where = f"({rated.where}) AND {condition}" if rated.where and condition else rated.where or condition
    # Double quotes are easier to read around SQL, where the shell would leave all that is between them alone.
    quoted = where and (shlex.quote(where) if set(where.replace("!=", "")) & set('"$`\\!') else f'"{where}"')
    flags = [*(["--where", quoted] if quoted else ()), *(["--since", rated.since] if rated.since else ())]
    flags += ["--by", "session"] if rated.source.by == "session" else []
    return " ".join(["otel-runtree", name, shlex.join(rated.paths), *flags])


def _judge_call(rate: JudgeRate) -> str:
    return f"judge({_text(rate.question)}, {_text(rate.judge)})"


def _text(value: str) -> str:
    """An SQL string."""
    return "'" + value.replace("'", "''") + "'"
