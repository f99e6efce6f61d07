"""`otel-runtree explain`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import click
import msgspec

from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.item_reader import ItemReader, reads_paths
from otel_runtree.cli.terminal import one_line
from otel_runtree.drivers.offline.inputs import inputs_of, preferring_kept_spans
from otel_runtree.drivers.offline.report import Report
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.settings import resolve
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.pipeline.explain import Explainer, Explanation, MessageReport, SpanReport

_SKIPPED = {
    "no_agent_work": "No item: the trace has no agent, model or tool span.",
    "no_spans": "No item: the trace has no span that records work.",
    "sampled_out": "No item is written, since the trace is outside the sample. It would be made like this.",
    "predicate": "No item is written, since the predicate turned it down. It would be made like this.",
    "already_an_item": (
        "This input is an item already, and no spans were kept beside it. Explain the spans that it was made from, "
        "or turn on keep_spans (--keep-spans) to keep those of later runs."
    ),
}
_ACTIONS = {
    "merged": "merged into {}",
    "kept_apart": "not the same call as {}",
    "paired": "carries out a call that {} asked for",
    "moved": "moved under {}",
    "reclassified": "its kind was corrected",
    "made_up": "asked for by {}",
    "set_aside": "beside the dialogue",
    "folded": "left out of the run tree",
    "ignored": "ignored",
}
# Deeper spans are indented no further, so that their lines still fit on a screen.
_MOST_INDENTS = 20
_TEXT_WIDTH = 60
# A flattened list such as `llm.input_messages.0.message.role` is named once, as `llm.input_messages.*`.
_LIST_INDEX = re.compile(r"\.\d+\..*")


@click.command(cls=SectionedCommand, sections={"Main options": "--json --content"})
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, for each trace.")
@reads_paths
def explain(paths: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Say what became of every span and message, when an item looks wrong.

    PATHS are whatever `convert` reads. Each span is listed with the run that it became or the rule that merged or
    folded it, the fate of each of its messages, whether its usage counted, and the attributes that nobody read.
    Turns have the numbers that `show` gives them. An item is explained from the spans that keep_spans kept beside it.
    """
    explainer = Explainer(resolve(ItemSettings, given))
    reader = ItemReader(given, explainer)

    def print_waiting() -> None:
        while explainer.explanations:
            explanation = explainer.explanations.popleft()
            lines = [json.dumps(msgspec.to_builtins(explanation))] if as_json else map(one_line, _lines(explanation))
            click.echo("\n".join(lines))

    report = Report(reader.fail)
    for _ in reader.read(preferring_kept_spans(inputs_of(paths, report)), report):
        print_waiting()
    print_waiting()
    sys.exit(1 if reader.has_failed else 0)


def _lines(explanation: Explanation) -> Iterator[str]:
    counts = {
        "spans": sum(span.span_id is not None for span in explanation.spans),
        "sent more than once": explanation.resent_spans,
        "log records": explanation.log_records,
        "of them on no known span": explanation.logs_without_span,
    }
    facts = [f"{count:,} {what}" for what, count in counts.items() if count]
    yield " · ".join([explanation.id, *facts, *([_figures(explanation.usage)] if explanation.usage else [])])
    if explanation.skipped:
        yield _SKIPPED[explanation.skipped]
    for warning in explanation.warnings:
        yield f"Warning {warning.code}{f' on {warning.run_id}' if warning.run_id else ''}: {warning.message}"
    yield ""
    for span in explanation.spans:
        indent = "│ " * min(span.depth, _MOST_INDENTS)
        yield f"{indent}● {span.name}  [{' '.join([span.span_id or 'no span', *span.dialects])}]  {_fate(span)}"
        yield from (f"{indent}│   {line}" for line in _details(span))
    if explanation.rules:
        yield from ("", "Rules")
        yield from (f"  {name}: {meaning}" for name, meaning in sorted(explanation.rules.items()))
    yield ""


def _fate(span: SpanReport) -> str:
    if span.fate == "run":
        return f"→ {span.kind} {span.run_id}" + (f", {_turns(span.turns)}" if span.turns else "")
    if span.fate in ("merged", "folded"):
        return f"→ {span.fate} into {span.run_id}"
    return f"→ {span.kind}" if span.kind else "→ ignored"


def _details(span: SpanReport) -> Iterator[str]:
    for decision in (decision for decision in span.decisions if decision.action != "usage_ignored"):
        yield f"{_ACTIONS[decision.action].format(decision.span_id or 'a run with no span')} ({decision.rule})"
    for (place, rule), group in groupby(span.messages, lambda message: (message.place, message.rule)):
        messages = list(group)
        if rule and place == "input" and len(messages) > 2:
            copied = sorted({message.copy_of for message in messages if message.copy_of})
            yield f"input: {len(messages)} messages not shown ({rule})" + (f", see {_turns(copied)}" if copied else "")
        else:
            yield from map(_message_line, messages)
    if span.usage_counted:
        differs = span.usage and _differ(span.usage, span.usage_counted)
        own = f" (this span says {_figures(span.usage)})" if span.usage and differs else ""
        yield f"usage: {_figures(span.usage_counted)}, counted{own}"
    elif span.usage:
        rules = "".join(
            f" ({decision.rule})" for decision in span.decisions if decision.action in ("usage_ignored", "merged")
        )
        yield f"usage: {_figures(span.usage)}, not counted again{rules}"
    lists = {
        "unread": span.unread_attributes,
        "not needed": span.unneeded_attributes,
        "unread events": span.unread_events,
    }
    for what, keys in lists.items():
        if keys:
            yield f"{what}: " + ", ".join(dict.fromkeys(_LIST_INDEX.sub(".*", key) for key in keys))


def _message_line(message: MessageReport) -> str:
    text = message.text if len(message.text) <= _TEXT_WIDTH else message.text[: _TEXT_WIDTH - 1] + "…"
    fate = f"turn {message.turn}" if message.turn else f"not shown ({message.rule or 'no rule'})"
    role = f" ({message.role})" if message.place == "input" else ""
    return f'{message.place}{role}: "{text}" → {fate}' + (f", see turn {message.copy_of}" if message.copy_of else "")


def _turns(numbers: Sequence[int]) -> str:
    """Turn numbers as ranges, such as `turns 2-4, 9`."""
    stretches = [
        [number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ]
    listed = ", ".join(f"{stretch[0]}-{stretch[-1]}" if len(stretch) > 1 else str(stretch[0]) for stretch in stretches)
    return f"turn{'s' if len(numbers) > 1 else ''} {listed}"


def _differ(stated: Usage, counted: Usage) -> bool:
    return (stated.input_tokens, stated.output_tokens) != (counted.input_tokens, counted.output_tokens)


def _figures(usage: Usage) -> str:
    counts = {"in": usage.input_tokens, "cached": usage.cache_read_tokens or None, "out": usage.output_tokens}
    figures = [f"{count:,} {what}" for what, count in counts.items() if count is not None]
    return ", ".join(figures if usage.cost_usd is None else [*figures, f"${usage.cost_usd:.6f}"])
