"""LangChain's and LangSmith's runs, nested or flat, and the potato_trace SDK's.

Each becomes the span that LangSmith's own OpenTelemetry export would have made of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from otel_runtree.model.cycles import parent_cycles
from otel_runtree.model.jsontext import Row, first, number, parsed
from otel_runtree.model.span import Attributes, Origin, Unreadable
from otel_runtree.otlp import span_rows
from otel_runtree.otlp.decoded import MAX_NAME_IN_MESSAGE, Decoded
from otel_runtree.otlp.fields import SPAN_DIGITS, any_id, as_object, normalised

_ORIGIN = Origin(scope_name="langsmith")
_COUNTS = {
    "gen_ai.usage.input_tokens": ("prompttokens", "inputtokens"),
    "gen_ai.usage.output_tokens": ("completiontokens", "outputtokens"),
    "gen_ai.usage.cost": ("totalcost",),
}
_DETAILS = {
    "gen_ai.usage.cache_read.input_tokens": ("prompttokendetails", "cache_read"),
    "gen_ai.usage.cache_creation.input_tokens": ("prompttokendetails", "cache_creation"),
    "gen_ai.usage.reasoning.output_tokens": ("completiontokendetails", "reasoning"),
}
# Any other run type becomes `chain`. The dialect ignores unknown types, and would take the run for a model call.
_KINDS = {kind: kind for kind in ("llm", "tool", "retriever", "embedding", "prompt", "parser")} | {"chat_model": "llm"}
# Runs without times are placed a microsecond apart, which is enough to keep their order.
_STEP_NS = 1000
_RUN_KEYS = frozenset({"run_type", "dotted_order", "end_time", "outputs"})


class LangSmithRuns:
    """The runs of one file. One without a trace id or start time waits for `finish`, which takes both from its tree."""

    def __init__(self) -> None:
        self._pending: dict[str, Row] = {}

    def add(self, root: Row, decoded: Decoded) -> None:
        """Read a run, whose keys have been normalised, and the runs nested in it."""
        runs = list(_unnested(root, decoded))
        # A complete tree is finished at once, since a hand-written one may use the same ids as the next.
        reader = LangSmithRuns() if len(runs) > 1 and not root["parentrunid"] else self
        for run in runs:
            if run.get("traceid") and run.get("starttime"):
                _add_span(run, decoded)
            else:
                reader._pending[run["id"]] = run
        if reader is not self:
            reader.finish(decoded)

    def finish(self, decoded: Decoded) -> None:
        children = defaultdict(list)
        for run in self._pending.values():
            children[run["parentrunid"]].append(run)
        parents = {run_id: run["parentrunid"] for run_id, run in self._pending.items()}
        root_ids = [run_id for run_id, parent_id in parents.items() if parent_id not in parents]
        # Runs in a cycle have no root, so one of them is used as the root. The tree builder cuts the cycle.
        for run_id in [*root_ids, *(cycle[0] for cycle in parent_cycles(parents, parents.get))]:
            self._add_tree(self._pending[run_id], children, decoded)

    def _add_tree(self, root: Row, children: dict[str, list[Row]], decoded: Decoded) -> None:
        """Give a tree its trace id, and put runs without times one after another, from time zero."""
        trace_id = root.get("traceid") or root["parentrunid"] or root["id"]
        now = 0
        stack: list[tuple[Row, int | None]] = [(root, None)]
        while stack:
            run, start = stack.pop()
            now += _STEP_NS
            if start is None:
                if self._pending.pop(run["id"], None):
                    stack += [(run, now), *((child, None) for child in reversed(children[run["id"]]))]
                continue
            if not run.get("starttime"):
                end = now if (latency := _latency_ns(run)) is None else start + latency
                run["times"] = {"start_time_ns": start, "end_time_ns": end}
                now = max(now, end)
            _add_span(run | {"traceid": run.get("traceid") or trace_id}, decoded)


class PostedRuns:
    """The runs in the bodies that LangSmith's SDK sends. A run's `patch` may be in another file than its `post`."""

    def __init__(self) -> None:
        self._posts: dict[str, Row] = {}
        self._patches: dict[str, Row] = {}

    def add(self, body: Row) -> bool:
        """Keep a body's runs until `finish`. False if the object is no such body."""
        posts, patches = (runs if isinstance(runs := body.get(key), list) else [] for key in ("post", "patch"))
        if not any(isinstance(run, dict) and "id" in run and not _RUN_KEYS.isdisjoint(run) for run in posts + patches):
            return False
        for runs, kept in ((posts, self._posts), (patches, self._patches)):
            for run in map(normalised, runs):
                # JavaScript's SDK has a patch's id only in the request's address and in `dotted_order`.
                run_id = _id_text(run.get("id")) or next(reversed(_path(run)), None) or _json(run)
                kept[run_id] = _updated(kept.get(run_id, {}), run)
        return True

    def finish(self, decoded: Decoded) -> None:
        runs = LangSmithRuns()
        for run_id in self._posts | self._patches:
            run = _updated(self._posts.get(run_id, {}), self._patches.get(run_id, {}))
            if "runtype" in run:
                runs.add(run, decoded)
            else:
                place = f"run {run_id[:MAX_NAME_IN_MESSAGE]}"
                decoded.rejected.append(Unreadable(place, "it has a `patch`, but no `post`"))
        runs.finish(decoded)


def _updated(run: Row, patch: Row) -> Row:
    """The SDK sends an empty value for what a patch does not change."""
    return run | {key: value for key, value in patch.items() if value or key not in run}


def _unnested(root: Row, decoded: Decoded) -> Iterator[Row]:
    """Each run with `id` and `parentrunid` as text, and `traceid` where it is known."""
    root["id"] = _id_text(first(root, "id", "runid")) or any_id(_json(root), SPAN_DIGITS)
    ancestors = _ancestors(root)
    root["parentrunid"] = _id_text(first(root, "parentrunid", "parentid")) or (ancestors[-1] if ancestors else None)
    root["traceid"] = root.get("traceid") or next(iter(_path(root) or ancestors), None)
    stack = [root]
    while stack:
        run = stack.pop()
        nested = run.pop("childruns", None)
        yield run
        for position, raw in reversed(list(enumerate(nested if isinstance(nested, list) else ()))):
            if not isinstance(raw, dict):
                decoded.rejected.append(Unreadable("a child run", "it is not an object"))
                continue
            child = normalised(raw)
            child["id"] = _id_text(first(child, "id", "runid")) or any_id(f"{run['id']}/{position}", SPAN_DIGITS)
            stack.append(child | {"parentrunid": run["id"], "traceid": run["traceid"]})


def _path(run: Row) -> list[str]:
    """The ids in `dotted_order`, which has a start time, `Z` and an id for each run from the root down to this one."""
    return [run_id for step in str(run.get("dottedorder", "")).split(".") if (run_id := step.partition("Z")[2])]


def _ancestors(run: Row) -> list[str]:
    """The ids of the runs above this one. Only the present API promises that `parent_run_ids` is in order."""
    listed = ids if isinstance(ids := parsed(run.get("parentrunids")), list) else []
    return _path(run)[:-1] or [run_id for run_id in map(_id_text, listed) if run_id]


def _add_span(run: Row, decoded: Decoded) -> None:
    error, status = run.get("error"), str(run.get("status")).lower()
    times = run.get("times") or {"start_time": run["starttime"], "end_time": run.get("endtime")}
    if times.get("end_time", True) is None and (status in ("success", "error") or error or run.get("outputs")):
        times["duration_ns"] = _latency_ns(run) or 0
    row = {
        "trace_id": run["traceid"],
        "span_id": run["id"],
        "parent_id": run["parentrunid"],
        "name": run.get("name"),
        "kind": "internal",
        "status_code": "error" if error or status == "error" else "unset",
        "status_message": _scalar(error or ""),
        "attributes": _attributes(run),
    }
    span_rows.add_span(row | times, _ORIGIN, decoded, any_id)


def _attributes(run: Row) -> Attributes:
    run_type, extra, inputs = str(run.get("runtype")).strip().lower(), as_object(run.get("extra")), run.get("inputs")
    kind = _KINDS.get(run_type, "chain")
    parameters, tags = as_object(extra.get("invocation_params")), run.get("tags")
    metadata = as_object(run.get("metadata")) | as_object(extra.get("metadata"))
    if isinstance(inputs, dict) and inputs.keys() == {"input", "args", "kwargs"}:
        # potato_trace repeats the arguments as a Python repr.
        inputs = {"args": inputs["args"], "kwargs": inputs["kwargs"]}
    attributes = {
        "langsmith.span.kind": kind,
        "langsmith.trace.name": run.get("name"),
        "langsmith.span.tags": ", ".join(map(str, tags)) if isinstance(tags, list) else None,
        **{f"langsmith.metadata.{key}": value for key, value in metadata.items()},
        "gen_ai.conversation.id": run.get("threadid"),
        "gen_ai.prompt": inputs or None,
        "gen_ai.completion": run.get("outputs") or None,
    }
    if run_type == "agent":
        # LangSmith has no such type, but potato_trace and hand-written files may name any.
        attributes |= {"langsmith.span.kind": None, "gen_ai.operation.name": "invoke_agent"}
        attributes["gen_ai.agent.name"] = run.get("name")
    if kind == "tool":
        attributes |= {"gen_ai.tool.name": run.get("name"), "gen_ai.tool.call.id": extra.get("tool_call_id")}
    if kind == "llm":
        # On any other run, LangSmith's counts are the sum of those beneath it.
        counts = normalised(extra) | run
        attributes |= {key: first(counts, *names) or None for key, names in _COUNTS.items()}
        for key, (details, name) in _DETAILS.items():
            figures = as_object(run.get(details))
            attributes[key] = as_object(figures.get("raw") or figures).get(name)
        model_settings = parameters | extra
        attributes["gen_ai.request.model"] = first(model_settings, "model", "model_name")
        attributes["gen_ai.tool.definitions"] = model_settings.get("tools")
    return {key: _scalar(value) for key, value in attributes.items() if value not in (None, "")}


def _latency_ns(run: Row) -> int | None:
    return None if (seconds := number(first(run, "latency", "latencyseconds"))) is None else int(seconds * 10**9)


def _id_text(value: Any) -> str | None:
    """An id as text. pandas writes a whole number with a point, and NaN for none."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else None
    return str(value) if isinstance(value, str | int) and value != "" else None


def _scalar(value: Any) -> Any:
    return _json(value) if isinstance(value, dict | list) else value


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
