"""Puts model calls in the order in which they happened, even where a coarse clock gives several the same start."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from otel_runtree.dialects.payload import decoded
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.run import Run
from otel_runtree.tree.search import MAX_CANDIDATES
from otel_runtree.tree.wording import call_key, is_distinctive, main_argument, match_keys, quotes


def order_model_calls(tree: Tree) -> None:
    """Set `sequence` on the model calls, and on each run above them to that of its first."""
    if len({llm.start for llm in tree.llms}) == len(tree.llms):
        return
    groups = [list(group) for _, group in groupby(tree.llms, attrgetter("start"))]
    for sequence, llm in enumerate((llm for group in groups for llm in _by_cause(group)), 1):
        run: Run | None = llm
        while run and not run.sequence:
            run.sequence, run = sequence, run.parent
    tree.relink()


def _by_cause(tied: Sequence[Run]) -> list[Run]:
    """A call follows the one whose reply it replays. A sub-agent's calls come between a delegation and its result."""
    tied = sorted(tied, key=lambda llm: (llm.end, len(llm.inputs), llm.status != "error"))
    speakers: dict[str, list[Run]] = {}
    askers: dict[str, Run] = {}
    for llm in tied:
        for key in match_keys(llm.reply) if llm.reply else ():
            speakers.setdefault(key, []).append(llm)
        for call in llm.reply.calls if llm.reply else ():
            askers.setdefault(main_argument(decoded(call.arguments)), llm)
    effects: dict[Run | None, list[Run]] = {}
    for llm in tied:
        effects.setdefault(_cause(llm, speakers, askers), []).append(llm)
    ordered: dict[Run, None] = {}
    # Calls that seem to cause each other hang under no first call, and are reached through the list of all.
    stack = [*reversed(tied), *reversed(effects.get(None, []))]
    while stack:
        if (llm := stack.pop()) not in ordered:
            ordered[llm] = None
            stack += reversed(effects.get(llm, []))
    return list(ordered)


def _cause(llm: Run, speakers: dict[str, list[Run]], askers: dict[str, Run]) -> Run | None:
    """Past the search limit a cause may be missed, which leaves the order to the lengths of the inputs."""
    if replay := next((message for message in reversed(llm.inputs) if message.role == "assistant"), None):
        for key in match_keys(replay):
            others = [speaker for speaker in speakers.get(key, ())[-MAX_CANDIDATES:] if speaker is not llm]
            # Equal replies are told apart by the length of the history, which a framework may also have trimmed.
            if earlier := [speaker for speaker in others if len(speaker.inputs) < len(llm.inputs)]:
                return max(
                    earlier, key=lambda speaker: (speaker.enclosing_run is llm.enclosing_run, len(speaker.inputs))
                )
            if len(others) == 1 and any(call.id or key == call_key(call) for call in replay.calls):
                return others[0]
        return None
    opening = llm.inputs[-1].text if llm.inputs else ""
    tasks = [opening] if opening in askers or len(askers) > MAX_CANDIDATES else list(filter(is_distinctive, askers))
    # A step of a pipeline, or a summariser, follows the call whose reply it was given.
    replies = list(filter(is_distinctive, speakers))[:MAX_CANDIDATES]
    if read := [speaker for text in replies if text in opening for speaker in speakers[text] if speaker is not llm]:
        return max(read, key=lambda speaker: len(speaker.inputs))
    causes = (askers[task] for task in tasks if task in askers and quotes(opening, task))
    return next((cause for cause in causes if cause.inputs[:1] != llm.inputs[:1]), None)
