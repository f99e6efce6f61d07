"""Tokens and cost, counted once and added up the tree."""

from __future__ import annotations

from functools import partial

from msgspec.structs import astuple, replace

from otel_runtree.dialects.message import placeholders_in
from otel_runtree.dialects.usage import searches_in
from otel_runtree.model.item_parts import Usage
from otel_runtree.prices import Prices
from otel_runtree.prices.rates import Extras
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run
from otel_runtree.tree.turns import is_date


def total(tree: Tree, prices: Prices) -> None:
    """Afterwards `usage` is what a run itself owns, and `total` covers its descendants too."""
    unpriced_models: set[str | None] = set()
    counted = any(run.usage for run in tree.runs)
    for run in reversed(tree.runs):
        is_model_call = run.kind in ("llm", "embedding")
        if run.total and _has_figures(run.total) and not (run.kind == "llm" and _holds_only_embeddings(run)):
            tree.decisions.note("usage_ignored", Rule.USAGE_BENEATH, run)
            run.usage = None
        elif not is_model_call and not run.is_usage_copy:
            _take_own_figure(run)
        if run.usage:
            run.usage = _priced(run, run.usage, prices)
            if run.usage.cost_usd is None and run.model not in unpriced_models:
                unpriced_models.add(run.model)
                run.warn("unpriced_model", f"No price is known for {run.model or 'a call that names no model'}.")
            run.total = summed(run.total if is_model_call else None, run.usage)
        elif run.kind == "llm" and not run.total and run.status != "error" and _was_made(run):
            run.total = Usage(unpriced_calls=1)
            if counted or any(facts.fields.has_unread_usage() for facts in run.spans):
                run.warn("missing_usage", "This model call recorded no usage, so the totals are too low.")
        if run.total and run.parent:
            run.parent.total = summed(run.parent.total, run.total)


def rounded(usage: Usage | None) -> Usage | None:
    if not usage or not _has_figures(usage):
        return None
    if usage.cost_usd is None:
        usage.unpriced_calls = None
    else:
        usage.cost_usd = round(usage.cost_usd, 10)
    return usage


def _has_figures(usage: Usage) -> bool:
    return usage.input_tokens is not None or usage.output_tokens is not None or usage.cost_usd is not None


def _was_made(llm: Run) -> bool:
    """A transcript's last prompt may never have been sent."""
    if llm.stated("from_cache"):
        return False
    return bool(llm.reply or (llm.new_messages and not llm.stated("messages_are_new")))


def _holds_only_embeddings(run: Run) -> bool:
    return all(child.kind == "embedding" for child in run.children if child.total)


def _take_own_figure(run: Run) -> None:
    for facts in run.spans:
        if facts.fields.has_usage() and (usage := facts.fields.usage()):
            run.usage, run.model = usage.plain(), run.stated("model")
            run.warn(
                "usage_from_parent",
                "No model call beneath this run has usage, so its own figure is used. It may be partial.",
            )
            return


def _priced(run: Run, usage: Usage, prices: Prices) -> Usage:
    tokens: dict[str, int] = {}
    inference_geo = run.stated("inference_geo")
    for facts in reversed(run.spans):
        if stated := facts.stated_usage:
            tokens |= stated.by_modality or {}
            inference_geo = stated.inference_geo or inference_geo
    web_searches, file_searches = searches_in(run.reply, run.hosted_results)
    cost = prices.cost(
        run.model,
        usage,
        provider=run.stated("provider"),
        at_ns=run.start if is_date(run.start) else 0,
        speed=run.stated("speed"),
        web_searches=run.stated("web_searches") or web_searches,
        reported=usage.cost_usd,
        extras=Extras(tokens, file_searches, partial(_was_sent, run), inference_geo),
        on_doubt=partial(run.warn, "cost_incomplete"),
    )
    if cost == 0 == run.stated("cost") and prices.cost(run.model, replace(usage, cost_usd=None)):
        run.warn(
            "cost_incomplete", f"The span states a cost of zero, which is counted, though {run.model} has a price."
        )
    return replace(usage, cost_usd=cost, unpriced_calls=1 if cost is None else None)


def _was_sent(run: Run, medium: str) -> bool:
    """Only the new messages are searched, since one warning is enough for a medium that later calls replay."""
    return any(mark.startswith(f"[{medium}") for message in run.new_messages for mark in placeholders_in(message.text))


def summed(first: Usage | None, second: Usage) -> Usage:
    if first is None:
        return second
    return Usage(
        *[b if a is None else a if b is None else a + b for a, b in zip(astuple(first), astuple(second), strict=True)]
    )
