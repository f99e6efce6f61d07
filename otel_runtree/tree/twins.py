"""Merges twins: two spans that record one piece of work.

With a framework's and a provider SDK's instrumentation both on, one model call arrives as two spans:

    agent                                            agent
    └─ ChatOpenAI    messages, no cached tokens  =>  └─ one run with the messages, the full usage,
       └─ openai.chat    usage, response id             and the times of the inner span

Twins may also be siblings, or hang far apart when one span lost its context. This file finds the candidates, through
dictionaries and never by comparing every pair, and combines the fields. `evidence/` says whether two are twins.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, pairwise

from msgspec.structs import astuple, replace

from otel_runtree.dialects.copies import fuller_text, is_cut_from
from otel_runtree.dialects.message import Message
from otel_runtree.model.item_parts import Usage
from otel_runtree.tree.decisions import contents_of
from otel_runtree.tree.evidence.basics import SLACK_NS, overlap
from otel_runtree.tree.evidence.table import Question, weigh
from otel_runtree.tree.evidence.twins import are_two_calls, is_multiple, response_id_of
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run, is_above, survivor
from otel_runtree.tree.search import bounded, unexpired
from otel_runtree.tree.wording import is_distinctive, quotes


def merge_twins(tree: Tree) -> None:
    for step in (_demote_roll_ups, _merge_model_calls, _lift_out_of_model_calls, _merge_tools, _merge_agents):
        if step(tree):
            tree.relink()


class _Earlier:
    """The runs seen so far, by key and by who recorded them. Runs must be asked about in order of start."""

    def __init__(self) -> None:
        self._pools: dict[Hashable, dict[frozenset[Hashable], list[Run]]] = {}

    def add(self, run: Run, keys: Iterable[Hashable]) -> None:
        for key in keys:
            self._pools.setdefault(key, {}).setdefault(run.recorders, []).append(run)

    def find(self, run: Run, key: Hashable, *, is_id: bool = False, any_recorder: bool = False) -> Iterator[Run]:
        """The earlier runs with this key that another instrumentation recorded, and that had not ended by this run.

        An id is stronger evidence, so it also finds their ended runs, and the open ones of the run's own recorder.
        """
        for recorders, pool in self._pools.get(key, {}).items():
            is_other = recorders.isdisjoint(run.recorders)
            if is_other or is_id or any_recorder:
                yield from _open_runs(pool, recorders, 0 if is_id and is_other else run.start - SLACK_NS)


def _open_runs(pool: list[Run], recorders: frozenset[Hashable], at_ns: int) -> Iterator[Run]:
    # A run that has gained a recorder by a merge is in another pool by now.
    return unexpired(pool, lambda run: run.merged_into or run.end < at_ns or run.recorders != recorders)


def _twin_among(tree: Tree, question: Question, run: Run, candidates: Iterable[Run]) -> tuple[Run, Rule] | None:
    for other in bounded(run, candidates):
        if other is not run and (evidence := weigh(question, other, run)):
            if evidence.is_match:
                return other, evidence.rule
            tree.decisions.note("kept_apart", evidence.rule, run, other)
    return None


def _outer_of_its_kind(run: Run) -> list[Run]:
    return [survivor(run.enclosing_run)] if run.enclosing_run and run.enclosing_run.kind == run.kind else []


def _outer_first(runs: Sequence[Run]) -> list[Run]:
    return sorted((run for run in runs if not run.merged_into), key=lambda run: (run.start, -run.end))


def _demote_roll_ups(tree: Tree) -> bool:
    """A model span around several model calls is the loop that made them."""
    demoted = False
    for outer in [run for run in tree.by_start if run.kind == "llm" and len(run.members) > 1]:
        inner = [run for run in outer.members if run.spans[0].kind == "llm" and run.status != "error"]
        # A span with just its last call's figures is that call's twin, and another model's calls only prepared it.
        if inner and outer.usage and inner[-1].usage and outer.usage.output_tokens == inner[-1].usage.output_tokens:
            inner = [run for run in inner if run.model == inner[-1].model]
        if any(are_two_calls(*pair) for pair in pairwise(inner)):
            _demote(tree, outer)
            demoted = True
    return demoted


def _demote(tree: Tree, outer: Run) -> None:
    tree.decisions.reclassify(Rule.ROLL_UP, outer, "chain", is_wrapper=outer.is_wrapper)
    _drop_exchange(tree, Rule.ROLL_UP, outer)
    outer.reply, outer.usage, outer.model = None, None, None


def _drop_exchange(tree: Tree, rule: Rule, llm: Run) -> None:
    if tree.decisions.is_recorded:
        tree.decisions.drop(rule, llm, *llm.instructions, *llm.inputs, *contents_of(llm.reply), *llm.hosted_results)


def _merge_model_calls(tree: Tree) -> bool:
    merged = False
    for run in tree.runs:
        is_call = run.kind in ("llm", "embedding")
        if is_call and (outer := _outer_of_its_kind(run)) and (twin := _twin_among(tree, "model_twins", run, outer)):
            _merge_model_call(tree, twin[1], twin[0], run)
            merged = True
        elif is_call and outer and run.usage and run.reply and _holds_only_state(outer[0]):
            _demote(tree, outer[0])
            merged = True

    calls = _outer_first([run for run in tree.llms if run.kind == "llm"])
    response_ids = [run.response_id for run in calls if run.response_id]
    if len(set(response_ids)) == len(response_ids) and not any(map(overlap, calls, calls[1:])):
        return merged
    earlier = _Earlier()
    for run in calls:
        candidates = (
            candidate for key in _output_keys(run) for candidate in earlier.find(run, key, is_id=key == run.response_id)
        )
        if twin := _twin_among(tree, "model_twins", run, candidates):
            other, rule = twin
            # The better place is the deeper one: spans that lose their context hang near the root.
            run, other = (run, other) if run.depth > other.depth and not is_above(other, run) else (other, run)
            _merge_model_call(tree, rule, run, other)
            merged = True
        earlier.add(run, _output_keys(run))
    return merged


def _holds_only_state(outer: Run) -> bool:
    """True for a framework's step that is marked as a model call, but has no model, no usage and no real message."""
    is_bare = not (outer.model or outer.usage or outer.instructions) and outer.kind == "llm"
    return is_bare and outer.status == "success" and all(message.unparsed for message in outer.inputs)


def _output_keys(run: Run) -> list[Hashable]:
    """What a model call shares with its twin, the most specific first."""
    reply = run.reply and (run.reply.text, () if run.reply.text else tuple(call.name for call in run.reply.calls))
    keys: list[Hashable] = [key for key in (run.response_id, reply) if key]
    keys += [("tokens", run.usage.output_tokens)] if run.usage else []
    keys += [("failed", run.enclosing_run)] if run.status == "error" else []
    # One twin may have only the words, and the other only the counts.
    return [*keys, ("half", run.enclosing_run)] if bool(run.usage) != bool(run.reply) else keys


def _merge_model_call(tree: Tree, rule: Rule, keeper: Run, other: Run) -> None:
    # The span that ends first is the closer to the HTTP request. The other may stay open while the tools run.
    inner, outer = (keeper, other) if (keeper.end, keeper.id) < (other.end, other.id) else (other, keeper)
    if keeper.end == other.end and keeper.start != other.start:
        inner, outer = (keeper, other) if keeper.start > other.start else (other, keeper)
    # The later steps record what becomes of the copy that is kept, which overrides this.
    _drop_exchange(tree, Rule.TWIN_RECORD, inner)
    _drop_exchange(tree, Rule.TWIN_RECORD, outer)
    tree.decisions.merge(rule, keeper, other)
    keeper.id, keeper.start, keeper.end = inner.id, min(keeper.start, inner.start), inner.end
    keeper.usage = _richer_usage(inner.usage, outer.usage)
    keeper.model = inner.model or outer.model
    keeper.response_id = response_id_of(inner) or response_id_of(outer)
    keeper.instructions = _fuller_instructions(inner.instructions, outer.instructions)
    keeper.hosted_results = inner.hosted_results or outer.hosted_results
    fuller, poorer = sorted((inner, outer), key=_input_detail, reverse=True)
    keeper.inputs, keeper.input_is_cut = _with_whole_texts(fuller.inputs, poorer.inputs), fuller.input_is_cut
    if replies := [reply for reply in (inner.reply, outer.reply) if reply]:
        keeper.replied_at = inner.replied_at if inner.reply and inner.reply.calls else outer.replied_at
        best = max(replies, key=lambda reply: (not reply.unparsed, _call_detail(reply), bool(reply.text)))
        for reply in replies:
            if not reply.unparsed:
                text, reasoning = fuller_text(best.text, reply.text), fuller_text(best.reasoning, reply.reasoning)
                best = replace(best, text=text, reasoning=reasoning)
        keeper.reply = best


def _fuller_instructions(own: Sequence[str], other: Sequence[str]) -> Sequence[str]:
    return list(map(fuller_text, own, other)) if len(own) == len(other) else own or other


def _input_detail(llm: Run) -> tuple[int, bool]:
    return sum(not message.unparsed for message in llm.inputs), not llm.input_is_cut


def _with_whole_texts(own: Sequence[Message], other: Sequence[Message]) -> Sequence[Message]:
    """A limit on each attribute's length may have cut single messages of one record."""
    if len(own) != len(other) or not any(is_cut_from(a.text, b.text) for a, b in zip(own, other, strict=True)):
        return own
    return list(map(_fuller_message, own, other))


def _fuller_message(own: Message, other: Message) -> Message:
    return replace(own, text=other.text) if is_cut_from(own.text, other.text) else own


def _call_detail(reply: Message) -> int:
    return sum(1 + bool(call.arguments) for call in reply.calls)


def _richer_usage(inner: Usage | None, outer: Usage | None) -> Usage | None:
    """Take the larger of each count, since one of the two often leaves the cache out, and the inner span's cost."""
    if not inner or not outer or is_multiple(outer, inner):
        return inner or outer
    pairs = zip(astuple(inner), astuple(outer), strict=True)
    richer = Usage(*[b if a is None else a if b is None else max(a, b) for a, b in pairs])
    # A cost worked out without the cache counts is too high.
    outer_knows_as_much = not inner.cache_read_tokens or inner.cache_read_tokens == outer.cache_read_tokens
    richer.cost_usd = inner.cost_usd if inner.cost_usd is not None or not outer_knows_as_much else outer.cost_usd
    return richer


def _lift_out_of_model_calls(tree: Tree) -> bool:
    """Some frameworks run a model's tools, and its retries, inside its span."""
    lifted = False
    for run in tree.runs:
        outer = run.enclosing_run
        if outer and outer.kind == "llm" and run.kind != "chain" and run.kind != "embedding":
            if _prepared_the_input(run, outer):
                outer.start = max(outer.start, min(outer.end, run.end))
            elif run.kind == "tool" and outer.reply and outer.reply.text and not outer.reply.calls:
                # The client ran the tool and asked again within one span, so the reply came after the tool.
                outer.start = max(outer.start, min(outer.end, run.end))
            elif run.kind != "llm":
                outer.end = min(outer.end, max(outer.start, run.start))
            elif run.status == "error" and outer.status == "success" and run.end <= outer.end:
                outer.start = max(outer.start, run.end)
            tree.decisions.move(Rule.INSIDE_MODEL_CALL, run, outer.parent)
            lifted = True
    return lifted


def _prepared_the_input(run: Run, llm: Run) -> bool:
    """True for work within a model call's span that preceded its request, as a summary of its history does."""
    if run.kind == "llm" and run.status == "success" and any(run.end <= facts.start for facts in llm.spans):
        return True
    last = run.members[-1] if run.members else run
    text = last.reply.text if last.reply else ""
    given = (*llm.instructions, *(message.text for message in llm.inputs[:2]))
    return is_distinctive(text) and any(quotes(prompt, text) for prompt in given)


def _merge_tools(tree: Tree) -> bool:
    calls = tree.of_kind("tool", "retriever")
    ids = [run.call_id for run in calls if run.call_id]
    has_one_recorder_each = len({(run.name, run.recorders) for run in calls}) == len({run.name for run in calls})
    if has_one_recorder_each and len(set(ids)) == len(ids) and not any(map(_outer_of_its_kind, calls)):
        return False
    merged, earlier = False, _Earlier()
    for run in _outer_first(calls):
        by_id = earlier.find(run, run.call_id, is_id=True) if run.call_id else ()
        by_content = (candidate for key in _tool_keys(run) for candidate in earlier.find(run, key))
        if twin := _twin_among(tree, "tool_twins", run, chain(_outer_of_its_kind(run), by_id, by_content)):
            keeper, rule = twin
            tree.decisions.drop(Rule.TWIN_RECORD, run, run.result)
            keeper.id = run.id if run.end < keeper.end else keeper.id
            keeper.call_id, keeper.result = keeper.call_id or run.call_id, keeper.result or run.result
            if keeper.result and run.result:
                keeper.result = _fuller_message(keeper.result, run.result)
            if run.name_is_chosen and not keeper.name_is_chosen:
                keeper.name, keeper.name_is_chosen = run.name, True
            tree.decisions.merge(rule, keeper, run)
            run, merged = keeper, True
        earlier.add(run, filter(None, (run.call_id, *_tool_keys(run))))
    return merged


def _tool_keys(run: Run) -> list[Hashable]:
    return [(run.kind, run.name, run.outcome), (run.kind, run.name)]


def _merge_agents(tree: Tree) -> bool:
    agents = tree.of_kind("agent")
    if len({run.name for run in agents}) == len(agents) and all(run.name_is_chosen for run in agents):
        return False
    merged = False
    earlier = _Earlier()
    for run in _outer_first(agents):
        # Of two siblings that are one agent, at least one holds no calls.
        keys = [(run.enclosing_run, "empty"), *([] if run.members else [(run.enclosing_run, "busy")])]
        siblings = (candidate for key in keys for candidate in earlier.find(run, key, any_recorder=True))
        if twin := _twin_among(tree, "agent_twins", run, chain(_outer_of_its_kind(run), siblings)):
            keeper, rule = twin
            is_fuller = (bool(run.members), run.name_is_chosen) > (bool(keeper.members), keeper.name_is_chosen)
            if rule is Rule.NESTED and run.name_is_chosen:
                keeper.name, keeper.name_is_chosen = run.name, True
            elif rule is not Rule.NESTED and is_fuller:
                keeper, run = run, keeper
            tree.decisions.merge(rule, keeper, run)
            merged = True
        else:
            earlier.add(run, [(run.enclosing_run, "busy" if run.members else "empty")])
    return merged
