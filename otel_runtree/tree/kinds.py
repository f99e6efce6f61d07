"""Makes a run of each span, and corrects the kinds that can be told only from a span's neighbours."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.message import Message
from otel_runtree.dialects.read import is_stock_name
from otel_runtree.tree.decisions import Decisions, contents_of
from otel_runtree.tree.evidence.basics import SLACK_NS
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run
from otel_runtree.tree.wording import name_key

_METHOD = re.compile(r"[A-Z]\w+\.\w+")
# Filling in a template takes far less than this, also by a clock that counts tenths of a second.
_SLOWEST_TEMPLATE_NS = 200_000_000


def runs_of(spans: Sequence[SpanFacts], decisions: Decisions) -> list[Run]:
    """One run for each span, not yet linked."""
    runs = [Run.of(facts) for facts in spans]
    _reclassify_false_model_calls(runs, decisions)
    _find_unmarked_agents(runs, decisions)
    _find_unknown_wrappers(runs, decisions)
    return runs


def _reclassify_false_model_calls(runs: Sequence[Run], decisions: Decisions) -> None:
    """Messages or token counts on a span make it look like a model call, which it need not be."""
    llms = [run for run in runs if run.kind == "llm"]
    doubtful = [
        run for run in llms if not (run.kind_is_stated and (run.inputs or run.reply or run.status != "success"))
    ]
    if not doubtful:
        return
    asked = {name_key(call.name) for run in llms if run.reply for call in run.reply.calls}
    real = [run for run in llms if (run.reply or run.kind_is_stated) and (run.model or run.usage)]
    counted = {_counts(run) for run in real if run.usage and run.reply and not run.stated("messages_are_new")}
    sums = [_counts(run) or (0, 0) for run in real if run.reply]
    counted.add(total := (sum(counts[0] or 0 for counts in sums), sum(counts[1] or 0 for counts in sums)))
    has_counts = any(run.usage for run in real)
    has_stated_calls = any(run.kind_is_stated for run in real)
    prompts = {text for run in real for text in _prompt_of(run)}
    parents = {run.span.parent_id for run in runs}
    for run in doubtful:
        is_unstated, is_instant = not run.kind_is_stated, run.end - run.start < SLACK_NS
        if is_unstated and not run.usage and name_key(run.name) in asked:
            rule = Rule.NAMED_LIKE_A_CALL
            run.result = Message("tool", run.reply.text) if run.reply else run.spans[0].fields.result()
        elif run.status != "success" or not real:
            continue
        elif is_unstated and not (run.usage or run.model):
            is_quick = run.end - run.start < _SLOWEST_TEMPLATE_NS
            # A template's output is a later call's prompt. A slow span with nothing beneath it waited for a model.
            if not (is_instant and run.reply.text in prompts if run.reply else is_quick or run.id in parents):
                continue
            rule = Rule.PROMPT_TEMPLATE
        elif run.reply or run.inputs or not (run.usage and has_counts):
            continue
        elif is_unstated and run.spans[0].fields.has_guessed_usage and has_stated_calls:
            rule, run.is_usage_copy = Rule.USAGE_RECORD, True
        elif (
            is_unstated
            + is_instant
            + (_counts(run) in counted and (is_instant or not run.model or (len(sums) > 1 and _counts(run) == total)))
            > 1
        ):
            # Any two of three signs show a usage record: no stated kind, no duration, and another call's counts.
            rule, run.is_usage_copy = Rule.USAGE_RECORD, True
            if run.model and _counts(run) not in counted:
                run.warn(
                    "usage_mismatch",
                    "This span was taken for a record of other calls' usage and is not counted, but its figures fit "
                    "none of them. If it is a call of its own, give it `gen_ai.operation.name`.",
                )
        else:
            continue
        is_tool = rule is Rule.NAMED_LIKE_A_CALL
        decisions.reclassify(rule, run, "tool" if is_tool else "chain", is_wrapper=not is_tool)
        decisions.drop(rule, run, *run.instructions, *run.inputs, *contents_of(run.reply), *run.hosted_results)
        run.reply = run.usage = run.model = None


def _prompt_of(llm: Run) -> list[str]:
    return [*llm.instructions, *(message.text for message in llm.inputs[-1:] if message.role == "user")]


def _counts(run: Run) -> tuple[int | None, int | None] | None:
    return (run.usage.input_tokens, run.usage.output_tokens) if run.usage else None


def _find_unmarked_agents(runs: Sequence[Run], decisions: Decisions) -> None:
    suspects = [
        run
        for run in runs
        if run.spans[0].parent_is_agent or (run.agent_name and run.kind == "chain" and not run.kind_is_stated)
    ]
    by_id = {run.id: run for run in runs} if suspects else {}
    for run in suspects:
        parent = by_id.get(run.span.parent_id or "")
        if run.spans[0].parent_is_agent:
            if parent and parent.kind == "chain":
                parent.name_is_chosen = not is_stock_name(parent.name)
                decisions.reclassify(Rule.HOLDS_AGENT_LOOP, parent, "agent", is_wrapper=parent.is_wrapper)
        elif not run.is_wrapper and not (parent and parent.agent_name == run.agent_name):
            run.name, run.name_is_chosen = run.agent_name or run.name, True
            decisions.reclassify(Rule.NAMES_AN_AGENT, run, "agent")


def _find_unknown_wrappers(runs: Sequence[Run], decisions: Decisions) -> None:
    """Find the loop of a framework that no dialect knows: spans that recur, from the library of the model calls.

    A library's scope has a version, which an application's seldom has.
    """
    chains = (run for run in runs if run.kind == "chain" and not (run.is_wrapper or run.is_step))
    plain = [run for run in chains if not run.kind_is_stated or _METHOD.fullmatch(run.name)]
    if len(plain) < 2:
        return
    libraries = {run.spans[0].library for run in runs if run.kind == "llm" and run.span.origin.scope_version} - {None}
    recurring = Counter(run.name.rstrip("0123456789") for run in plain)
    for run in plain:
        if run.spans[0].library in libraries and recurring[run.name.rstrip("0123456789")] > 1:
            decisions.reclassify(Rule.RECURRING_LIBRARY_SPAN, run, "chain", is_wrapper=True)
