"""Joins the finished items of one session into one, which reads like the item that the session's spans would give."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import reduce
from typing import Any

from msgspec.structs import replace

from otel_runtree.model.details import attribute_rows, details_of, warning_rows
from otel_runtree.model.dialogue import is_instructions, said_as, with_sent_texts
from otel_runtree.model.item import Item, rename_runs
from otel_runtree.model.item_parts import Agent, RunNode, Turn, Usage
from otel_runtree.model.item_tree import set_turn_ranges
from otel_runtree.model.prompt_versions import joined_prompts
from otel_runtree.tree.totals import rounded, summed

_ROOT_ID = "run-session"
_NUMBER = re.compile(r"-\d+$")
_FIRST_STATED = ("agent_name", "service", "user_id", "environment", "version")


def session_id_of(item: Item) -> str | None:
    """None also if the id was masked, since the ids of different sessions then look the same."""
    session_id = item.session_id
    return None if not session_id or "[REDACTED" in session_id or "[WITHHELD]" in session_id else session_id


def join_session(session_id: str, items: Sequence[Item]) -> Item:
    """The items are not changed. Turn ids stay, and so do the ids of earlier runs when a later item is added."""
    items = _without_repeats(session_id, items)
    if len(items) == 1 and items[0].id == session_id:
        return items[0]
    parts = [_copy(item) for item in sorted(items, key=lambda item: item.started_at or "")]
    _rename_runs(parts)
    first, roots = parts[0], [part.run_tree[0] for part in parts]
    stated: dict[str, Any] = {
        name: next(filter(None, (getattr(part, name) for part in parts)), None) for name in _FIRST_STATED
    }
    # A session that several cases or attempts share is none of them.
    for name in ("case_id", "case_attempt"):
        values = {getattr(part, name) for part in parts} - {None}
        stated[name] = values.pop() if len(values) == 1 else None
    session = replace(
        first,
        id=session_id,
        trace_id=None,
        selection=next((part.selection for part in parts if part.id == session_id), None),
        # The revision must rise whenever a part is added or revised, since the highest one wins.
        revision=sum(part.revision for part in parts),
        complete=all(part.complete for part in parts),
        status="error" if any(part.status == "error" for part in parts) else parts[-1].status,
        agents=_agents(parts),
        prompt_version=joined_prompts(part.prompt_version for part in parts),
        tags=list(dict.fromkeys(tag for part in parts for tag in part.tags)),
        attributes={key: value for part in reversed(parts) for key, value in part.attributes.items()},
        duration_ms=_duration_ms(parts),
        usage=_usage(parts),
        scores=[replace(s, run_id=s.run_id or part.run_tree[0].id) for part in parts for s in part.scores],
        links=[link for part in parts for link in part.links],
        source_ids={trace_id: ids for part in parts for trace_id, ids in part.source_ids.items()},
        redactions=dict(sum((Counter(part.redactions) for part in parts), Counter[str]())),
        warnings=[warning for part in parts for warning in part.warnings],
        conversation=_conversation(parts),
        run_tree=[run for part in parts for run in part.run_tree],
        extra=None if all(part.extra is None for part in parts) else first.extra or {},
        **stated,
    )
    for part in parts:
        for run in part.run_tree:
            service = run.service or part.service
            run.service = None if service == session.service else service
    if len(parts) > 1:
        for part in parts:
            _name_user(part)
        _add_root(session, roots)
    set_turn_ranges(session.run_tree, session.conversation)
    models = (run.model for run in session.run_tree)
    session.metadata_table = [*details_of(session, models), *warning_rows(session), *attribute_rows(session)]
    return session


def make_turn_ids_unique(turns: Sequence[Turn]) -> None:
    """A turn's id starts with its span's, which is unique only within one trace. A repeated id gets a number."""
    counts, latest = Counter[str | None](), dict[str | None, str | None]()
    for turn in turns:
        turn.quotes = turn.quotes and [[latest.get(key) or key for key in quote] for quote in turn.quotes]
        counts[own_id := turn.turn_id] += 1
        if counts[own_id] > 1:
            latest[own_id] = turn.turn_id = f"{own_id}.{counts[own_id]}"


def _without_repeats(session_id: str, items: Sequence[Item]) -> list[Item]:
    """A folder may hold an earlier join of the session beside the items that it was made of."""
    joined = next((item for item in items if item.id == session_id), None)
    if joined is None:
        return list(items)
    covered = {run.trace_id for run in joined.run_tree} - {None}
    others = [item for item in items if item is not joined]
    if covered and covered <= {item.trace_id or item.id for item in others}:
        return others
    return [joined, *(item for item in others if (item.trace_id or item.id) not in covered)]


def _copy(item: Item) -> Item:
    """A copy whose parts may be changed, with each span's trace id on its run."""
    trace_id = item.trace_id or (item.id if re.fullmatch(r"[0-9a-f]{32}", item.id) else None)
    return replace(
        item,
        run_tree=[replace(run, trace_id=run.trace_id or (trace_id if run.span_id else None)) for run in item.run_tree],
        conversation=[replace(turn) for turn in item.conversation],
        warnings=[replace(warning) for warning in item.warnings],
        scores=[replace(score) for score in item.scores],
        links=[replace(link) for link in item.links],
    )


def _name_user(part: Item) -> None:
    """Give a trace's user to its first run. A part that joins several traces has done so itself."""
    if len({run.trace_id for run in part.run_tree} - {None}) <= 1:
        first = next((run for run in part.run_tree if run.trace_id), part.run_tree[0])
        first.user_id = first.user_id or part.user_id


def _rename_runs(parts: Sequence[Item]) -> None:
    """Number the runs on from where the earlier items stopped: `run-llm-1` of the second may become `run-llm-4`."""
    taken, counts = {_ROOT_ID}, Counter[str]()
    for part in parts:
        ids = {}
        for run in part.run_tree:
            new_id = run.id
            is_own_number = run.run_type == "chain" and not _NUMBER.sub("", run.id).endswith(run.name[-1:])
            stem = run.id if is_own_number else _NUMBER.sub("", run.id)
            while new_id in taken:
                counts[stem] = max(counts[stem], 1) + 1
                new_id = f"{stem}-{counts[stem]}"
            taken.add(new_id)
            ids[run.id] = new_id
        rename_runs(part, ids)


def _conversation(parts: Sequence[Item]) -> list[Turn]:
    """Leave out instructions and replayed turns that an earlier item has shown. What a missing item said stays."""
    turns: list[Turn] = []
    shown: Counter[tuple[str, str]] = Counter()
    instructions: set[tuple[str | None, bool, str]] = set()
    id_of_text: dict[str, str | None] = {}
    turn_ids: set[str | None] = set()
    call_ids: set[str | None] = set()
    unanswered: dict[str | None, str] = {}
    for number, part in enumerate(parts, 1):
        resumed = {
            turn.call_id
            for turn in part.conversation
            if turn.call_id and not turn.context and unanswered.get(turn.call_id) == turn.text
        }
        replayed: Counter[tuple[str, str]] = Counter()
        repeated_calls, kept, kept_texts = set(), [], []
        sent_texts = [turn.text.strip() for turn in with_sent_texts(part.conversation)]
        new_ids: dict[str | None, str | None] = {}
        for turn, text in zip(part.conversation, sent_texts, strict=True):
            # If the turn is left out, a quote of it goes to the earlier turn that has the same words.
            own_id = turn.turn_id
            new_ids[own_id] = id_of_text.get(text)
            if is_instructions(turn) and (turn.agent_id, turn.aside, text) in instructions:
                continue
            # A call that waited for a person's approval is asked for in one trace and carried out in the next.
            if turn.step_type == "action" and turn.call_id in resumed:
                continue
            if turn.context:
                replayed[said := (said_as(turn), text)] += 1
                is_result = turn.call_id is not None and turn.step_type != "action"
                if turn.call_id in repeated_calls if is_result else replayed[said] <= shown[said]:
                    repeated_calls.add(turn.call_id)
                    continue
            # Items written elsewhere number their turns, and some providers their calls, from the start each time.
            if turn.turn_id in turn_ids:
                turn.turn_id = f"{turn.turn_id}.{number}"
            if turn.call_id and turn.call_id in call_ids and turn.call_id not in resumed:
                turn.call_id = f"{turn.call_id}_item{number}"
            turn.quotes = turn.quotes and [_renamed_quote(quote, new_ids) for quote in turn.quotes]
            new_ids[own_id] = id_of_text[text] = turn.turn_id
            kept.append(turn)
            kept_texts.append(text)
        for turn, text in zip(kept, kept_texts, strict=True):
            # A later trace replays only the dialogue, so an aside's words never stand for a replayed turn.
            shown[said_as(turn), text] += not turn.aside
            if is_instructions(turn):
                instructions.add((turn.agent_id, turn.aside, text))
        turn_ids.update(turn.turn_id for turn in kept)
        call_ids.update(turn.call_id for turn in kept)
        answered = {turn.call_id for turn in kept if turn.step_type != "action" or turn.addressee}
        unanswered = {turn.call_id: turn.text for turn in kept if turn.call_id not in answered}
        turns += kept
    return turns


def _renamed_quote(quote: list[str], new_ids: dict[str | None, str | None]) -> list[str]:
    """Empty if one of the quoted turns is gone, since its old id may be that of another item's turn."""
    renamed = [new_id for turn_id in quote if (new_id := new_ids.get(turn_id))]
    return renamed if len(renamed) == len(quote) else []


def _agents(parts: Sequence[Item]) -> list[Agent]:
    agents: dict[str, Agent] = {}
    for agent in (agent for part in parts for agent in part.agents):
        known = agents.setdefault(agent.id, replace(agent))
        known.tools = list(dict.fromkeys([*(known.tools or ()), *(agent.tools or ())])) or None
        definitions = [*(known.tool_definitions or ()), *(agent.tool_definitions or ())]
        known.tool_definitions = list({definition.name: definition for definition in definitions}.values()) or None
    return list(agents.values())


def _usage(parts: Sequence[Item]) -> Usage | None:
    """An item with tokens and no cost does not say how many calls had no price, so its model calls are counted."""
    usages = [
        replace(usage, unpriced_calls=sum(run.run_type == "llm" for run in part.run_tree) or 1)
        if usage.cost_usd is None
        else replace(usage)
        for part in parts
        if (usage := part.usage)
    ]
    return rounded(reduce(summed, usages)) if usages else None


def _duration_ms(parts: Sequence[Item]) -> float | None:
    spans = []
    for part in parts:
        with suppress(ValueError, OverflowError):
            start = datetime.fromisoformat(part.started_at or "").timestamp() * 1000
            spans.append((start, start + (part.duration_ms or 0)))
    return round(max(end for _, end in spans) - min(spans)[0], 1) if spans else None


def _add_root(session: Item, tops: Sequence[RunNode]) -> None:
    root = RunNode(
        id=_ROOT_ID, parent_id=None, name="session", run_type="chain", status=session.status, turn_range=None
    )
    root.started_at, root.duration_ms, root.usage = session.started_at, session.duration_ms, session.usage
    for top in tops:
        top.parent_id = root.id
    session.run_tree.insert(0, root)
