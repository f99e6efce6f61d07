"""Masks the names in an item. An id that was made from a masked name is replaced whole, as no rule would match it."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from otel_runtree.model.item import Item, rename_runs
from otel_runtree.model.item_parts import SourceIds

NAME_FIELDS = ("agent_name", "service", "environment", "version")
ID_FIELDS = ("session_id", "user_id")
HASHED_PREFIX = "redacted-"

_Mask: TypeAlias = Callable[[str], str]

_TRACE_ID = re.compile(r"[0-9a-f]{32}(-[0-9a-f]{16})?")
_HEX_ID = re.compile(r"[0-9a-f]{16}|[0-9a-f]{32}")
# The item format's own speakers and step types are never masked. Other values are, since they may be people's names.
_FORMAT_WORD = re.compile(
    r"system|user|environment|agent( \((thought|action)\))?|thought|action|observation|error|answer", re.I
)


def mask_names(item: Item, mask: _Mask, mask_id: _Mask) -> None:
    if not _TRACE_ID.fullmatch(item.id):
        item.id = _masked_id(item.id, mask_id)
    for field in (*NAME_FIELDS, *ID_FIELDS):
        if name := getattr(item, field):
            setattr(item, field, mask_id(name) if field in ID_FIELDS else mask(name))
    # Cases are paired by these, so different ones must stay different.
    item.case_id, item.case_attempt = (
        given and _masked_id(given, mask_id) for given in (item.case_id, item.case_attempt)
    )
    item.tags = [mask(tag) for tag in item.tags]
    turn_ids = {turn.turn_id for turn in item.conversation}
    for turn in item.conversation:
        # In an item that another program wrote, a quote that names no turn may hold any text.
        turn.quotes = turn.quotes and [
            [quoted if quoted in turn_ids else _masked_id(quoted, mask_id) for quoted in quote] for quote in turn.quotes
        ]
        turn.tool = turn.tool and mask(turn.tool)
        turn.call_id = turn.call_id and _masked_id(turn.call_id, mask_id)
        turn.speaker, turn.step_type = (
            word if _FORMAT_WORD.fullmatch(word) else mask(word) for word in (turn.speaker, turn.step_type)
        )
    _mask_runs(item, mask, mask_id)
    _mask_agents(item, mask)
    _mask_source_ids(item, mask_id)


def _masked_id(given: str, mask: _Mask) -> str:
    """The id, or a hash of it if masking changes it, so that different ids stay different."""
    return given if mask(given) == given else hashed_id(given)


def hashed_id(given: str) -> str:
    return f"{HASHED_PREFIX}{hashlib.sha256(given.encode(errors='surrogatepass')).hexdigest()[:16]}"


def _mask_runs(item: Item, mask: _Mask, mask_id: _Mask) -> None:
    taken = {run.id for run in item.run_tree}
    fresh = (new for number in itertools.count(1) if (new := f"run-redacted-{number}") not in taken)
    ids: dict[Any, str] = {}
    for run in item.run_tree:
        name, run.name = run.name, mask(run.name)
        if run.name != name or (item.extra is not None and mask_id(run.id) != run.id):
            ids[run.id] = next(fresh)
        run.model = run.model and mask(run.model)
        run.service = run.service and mask(run.service)
        run.user_id = run.user_id and mask_id(run.user_id)
        run.finish_reason = run.finish_reason and mask(run.finish_reason)
    # In an item that another program wrote, a reference may name no run, and a link may hold any text.
    references = {turn.requested_by for turn in item.conversation} | {score.run_id for score in item.scores}
    references |= {link.run_id for link in item.links}
    ids |= {name: _masked_id(name, mask_id) for name in references - taken if name}
    for link in item.links:
        link.trace_id, link.span_id = (
            given if _HEX_ID.fullmatch(given) else _masked_id(given, mask_id) for given in (link.trace_id, link.span_id)
        )
    rename_runs(item, ids)


def _mask_source_ids(item: Item, mask: _Mask) -> None:
    """An id that masking would change is left out, since no backend knows it in its masked form."""

    def shown(given: str | None) -> str | None:
        return given if given and mask(given) == given else None

    item.source_ids = {
        trace_id: SourceIds(
            format=ids.format and mask(ids.format),
            trace_id=trace_id if ids.trace_id == trace_id else shown(ids.trace_id),
            span_ids={span_id: shown(given) for span_id, given in ids.span_ids.items() if _HEX_ID.fullmatch(span_id)},
        )
        for trace_id, ids in item.source_ids.items()
        if _HEX_ID.fullmatch(trace_id)
    }


def _mask_agents(item: Item, mask: _Mask) -> None:
    ids: dict[str, str] = {}

    def new_id(old: str) -> str:
        if old not in ids:
            ids[old] = old if mask(old) == old else f"redacted-{len(ids) + 1}"
        return ids[old]

    for agent in item.agents:
        agent.id, agent.tools = new_id(agent.id), agent.tools and [mask(tool) for tool in agent.tools]
    for turn in item.conversation:
        turn.agent_id = turn.agent_id and new_id(turn.agent_id)
        turn.addressee = turn.addressee and new_id(turn.addressee)
