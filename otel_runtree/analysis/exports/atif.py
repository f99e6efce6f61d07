"""An item as a trajectory in Harbor's Agent Trajectory Interchange Format (ATIF), version 1.8.

Each agent's run is a trajectory, embedded in that of the run above it. Each model call is a step, which holds the
calls that it asked for and their results. What ATIF has no field for goes in `extra`, which `sources/atif.py` reads.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, TypeAlias

import msgspec

from otel_runtree.analysis.exports.runs import (
    UNKNOWN_ARGUMENTS,
    UNNAMED_ARGUMENTS,
    agent_runs,
    lacks_arguments,
    offered_tools,
    own_usage,
)
from otel_runtree.model.chat import has_model_runs, source_span
from otel_runtree.model.dialogue import sent_role, with_sent_texts
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode, Turn, Usage

Json: TypeAlias = dict[str, Any]


def trajectory(item: Item, losses: Counter[str]) -> Json:
    return _Writer(item, losses).write()


class _Writer:
    def __init__(self, item: Item, losses: Counter[str]) -> None:
        self._item, self._losses = item, losses
        self._runs = {run.id: run for run in item.run_tree}
        self._agents, self._usage, self._tools = agent_runs(item), own_usage(item), offered_tools(item)
        self._has_model_runs = has_model_runs(item.run_tree)
        self._finished_calls = {call.id: call for call in item.tool_calls()}
        self._trajectories: dict[str | None, Json] = {}
        """By the id of the agent's run. The top one is also under None."""
        self._unreferenced: dict[str, Json] = {}
        """The trajectories of the sub-agents that no step has started yet."""
        self._model_steps: dict[str | None, Json] = {}
        """The step of each model call."""
        self._call_results: dict[str | None, tuple[Json, Json]] = {}
        """The step and the result of each call."""
        self._added_results: set[int] = set()
        """The identities of the results that stand in their steps. One may be added by its call and by its own turn."""
        self._call_of_run: dict[str | None, str | None] = {}
        """The id of the call that each tool's run carried out."""

    def write(self) -> Json:
        item, top = self._item, self._add_trajectories()
        for turn in with_sent_texts(item.conversation):
            self._add_turn(turn)
        for run in item.run_tree:
            self._add_usage(run)
            self._add_start_step(run)
        # The top trajectory is stored under several keys, and must be numbered only once.
        for written in {id(written): written for written in self._trajectories.values()}.values():
            # ATIF wants at least one step.
            steps = written["steps"] or [{"source": "system", "message": ""}]
            written["steps"] = [{"step_id": number} | step for number, step in enumerate(steps, 1)]
        about = _non_empty(
            user_id=item.user_id,
            prompt_version=item.prompt_version,
            case_id=item.case_id,
            case_attempt=item.case_attempt,
            attributes=item.attributes,
            scores=msgspec.to_builtins(item.scores),
            warnings=msgspec.to_builtins(item.warnings),
        )
        top |= _non_empty(final_metrics=_metrics(item.usage, "total_"), extra=top.get("extra", {}) | about)
        return top

    def _add_trajectories(self) -> Json:
        """Runs of one agent at the top, such as the turns of a session, are one trajectory."""
        item = self._item
        agents = [run for run in item.run_tree if run.kind == "agent"]
        tops = [run for run in agents if not self._agents.get(run.parent_id)]
        names = {run.name for run in tops}
        is_single_agent = len(names) <= 1
        name = names.pop() if len(names) == 1 else item.run_tree[0].name if item.run_tree else "agent"
        top = self._trajectories[None] = self._trajectory(item.id, name)
        top["extra"] = {} if is_single_agent else {"is_agent": False}
        if item.status == "error":
            top["extra"]["error"] = ""
        for run in agents:
            if is_single_agent and not self._agents.get(run.parent_id):
                self._trajectories[run.id] = top
                continue
            inner = self._trajectory(f"{item.id}/{run.id}", run.name)
            inner |= _non_empty(final_metrics=_metrics(run.usage, "total_"))
            extra = ({"error": ""} if run.status == "error" else {}) | _non_empty(aside=run.aside or None)
            inner |= _non_empty(extra=extra)
            self._trajectories[run.id] = self._unreferenced[run.id] = inner
            self._trajectory_of(run.parent_id).setdefault("subagent_trajectories", []).append(inner)
        return top

    def _trajectory(self, trajectory_id: str, name: str) -> Json:
        item = self._item
        agent = _non_empty(name=name or "agent", version=item.version or "unknown", tool_definitions=self._tools[name])
        ids = {"session_id": item.session_id or item.id, "trajectory_id": trajectory_id}
        return {"schema_version": "ATIF-v1.8", **ids, "agent": agent, "steps": []}

    def _trajectory_of(self, run_id: str | None) -> Json:
        agent = self._agents.get(run_id)
        return self._trajectories[agent.id if agent else None]

    def _add_step(self, run_id: str | None, source: str, message: str, turn: Turn | None = None) -> Json:
        """Add a step to the trajectory of the agent that the run is in."""
        agent = self._agents.get(run_id)
        if agent:
            self._add_start_step(agent)
        step: Json = {"source": source, "message": message}
        step |= _non_empty(timestamp=turn and turn.timestamp, is_copied_context=(turn and turn.context) or None)
        run = self._runs.get(run_id or "")
        is_aside = turn.aside if turn else bool(run and run.aside)
        extra = _non_empty(aside=is_aside or None, origin=turn and turn.origin)
        while run and run is not agent and run.id not in self._call_of_run:
            run = self._runs.get(run.parent_id or "")
        if run and run is not agent:
            extra["inside_call_id"] = self._call_of_run[run.id]
        step |= _non_empty(extra=extra)
        self._trajectory_of(run_id)["steps"].append(step)
        return step

    def _add_start_step(self, agent: RunNode) -> None:
        """Add a system step that starts the agent, if no call of its parent did, as for an agent in a pipeline."""
        if inner := self._unreferenced.pop(agent.id, None):
            result = {"subagent_trajectory_ref": [{"trajectory_id": inner["trajectory_id"]}]}
            self._add_step(agent.parent_id, "system", "")["observation"] = {"results": [result]}

    def _add_turn(self, turn: Turn) -> None:
        if role := sent_role(turn):
            self._add_sent_message(turn, role)
        elif turn.step_type in ("system", "user"):
            self._add_step(turn.run_id, turn.step_type, turn.text, turn)
        elif turn.step_type == "action":
            self._add_call(turn)
        elif turn.step_type not in ("observation", "error"):
            self._add_text(turn)
        elif answer := self._call_results.get(turn.call_id):
            step, result = answer
            result["content"] = turn.text
            if turn.step_type == "error":
                result["extra"] = {"tool_result_is_error": True}
            self._add_result(step, result)
        elif turn.step_type == "error" and not turn.context:
            self._add_failure(turn)
        else:
            self._add_result(self._add_step(turn.run_id, "system", "", turn), {"content": turn.text})

    def _add_sent_message(self, turn: Turn, role: str) -> None:
        """A step's source is the role that the model saw, and its `extra` says who really wrote it."""
        step = self._add_step(turn.run_id, "agent" if role == "assistant" else role, turn.text, turn)
        if role == "assistant":
            step["llm_call_count"] = 0
        if turn.step_type == "observation":
            step.setdefault("extra", {})["is_observation"] = True

    def _model_step(self, run_id: str | None, turn: Turn | None) -> Json:
        """The step of a model call. A text or a tool call whose model call is unknown gets a step of its own."""
        run = self._runs.get(run_id or "")
        if turn and turn.context:
            steps: list[Json] = self._trajectory_of(turn.run_id)["steps"]
            is_open = steps and steps[-1].get("is_copied_context") and steps[-1]["source"] == "agent"
            is_open = is_open and "origin" not in steps[-1].get("extra", ())
            is_same = is_open and turn.step_type == "action" and "observation" not in steps[-1]
            return steps[-1] if is_same else self._add_step(turn.run_id, "agent", "", turn)
        if turn and not self._has_model_runs and (span_id := source_span(turn)):
            if (key := f"{run_id}/{span_id}") not in self._model_steps:
                self._model_steps[key] = self._add_step(run_id, "agent", "", turn)
            return self._model_steps[key]
        if not run or run.run_type != "llm":
            return self._add_step(run_id, "agent", "", turn)
        if run.id not in self._model_steps:
            self._model_steps[run.id] = self._add_step(run.id, "agent", "", turn)
            self._model_steps[run.id] |= _non_empty(model_name=run.model, llm_call_count=1)
        return self._model_steps[run.id]

    def _add_text(self, turn: Turn) -> None:
        step = self._model_step(turn.run_id, turn)
        if "tool_calls" in step:
            # The provider ran the tools itself, and the model spoke after them.
            step = self._add_step(turn.run_id, "agent", "", turn)
            step["llm_call_count"] = 0
        elif (turn.turn_id or "").endswith(":answer"):
            # These are the agent's own closing words, which no model call gave.
            step["llm_call_count"] = 0
        if (turn.turn_id or "").endswith(":reasoning"):
            step["reasoning_content"] = turn.text
            return
        if step["message"]:
            # The model thought aloud, and then gave its answer through a tool.
            step["reasoning_content"] = "\n\n".join(filter(None, (step.get("reasoning_content"), step["message"])))
        step["message"] = turn.text

    def _add_call(self, turn: Turn) -> None:
        run = None if turn.context else self._runs.get(turn.run_id or "")
        is_agent = run is not None and run.kind == "agent" and turn.addressee is not None
        caller = turn.requested_by or (run.parent_id if run and (is_agent or run.run_type != "chain") else turn.run_id)
        step = self._model_step(caller, turn)
        if "llm_call_count" not in step and not turn.context and not turn.requested_by and self._has_model_runs:
            step["llm_call_count"] = 0
        name = turn.tool or turn.text.partition("(")[0]
        call = {"tool_call_id": turn.call_id, "function_name": name, "arguments": turn.arguments or {}}
        if not isinstance(call["arguments"], dict):
            self._losses[UNNAMED_ARGUMENTS] += 1
            call |= {"arguments": {"input": turn.arguments}, "extra": {"unnamed_arguments": turn.arguments}}
        self._losses[UNKNOWN_ARGUMENTS] += lacks_arguments(turn)
        step.setdefault("tool_calls", []).append(call)
        result: Json = {"source_call_id": turn.call_id}
        self._call_results[turn.call_id] = step, result
        if not run or (is_agent and self._trajectory_of(run.parent_id) is not self._trajectory_of(caller)):
            return  # An agent that took the conversation over is its caller's sibling, not its sub-agent.
        if is_agent and (inner := self._unreferenced.pop(run.id, None)):
            result["subagent_trajectory_ref"] = [{"trajectory_id": inner["trajectory_id"]}]
        elif run.run_type != "chain":
            self._call_of_run[run.id] = turn.call_id
        # A result that only repeats the last words inside the call has no turn of its own.
        if finished := self._finished_calls.get(turn.call_id or ""):
            result |= _non_empty(
                content=finished.result, extra={"tool_result_is_error": True} if finished.failed else None
            )
        if len(result) > 1:
            self._add_result(step, result)

    def _add_failure(self, turn: Turn) -> None:
        run = self._runs.get(turn.run_id or "")
        if run and run.run_type == "llm":
            self._model_step(run.id, turn).setdefault("extra", {})["error"] = turn.text
        else:
            step = self._add_step(turn.run_id, "system", "", turn)
            step.setdefault("extra", {}).update(error=turn.text, name=run.name if run else "step")

    def _add_usage(self, run: RunNode) -> None:
        """Usage that no turn goes with, such as an embedding's, is a step with no message."""
        if metrics := _metrics(self._usage[run.id], ""):
            self._model_step(run.id, None)["metrics"] = metrics

    def _add_result(self, step: Json, result: Json) -> None:
        if id(result) not in self._added_results:
            self._added_results.add(id(result))
            step.setdefault("observation", {"results": []})["results"].append(result)


def _metrics(usage: Usage | None, prefix: str) -> Json:
    usage = usage or Usage()
    figures = _non_empty(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cache_read_tokens,
        cost_usd=usage.cost_usd,
    )
    extra = _non_empty(
        cache_creation_input_tokens=usage.cache_write_tokens,
        cache_creation_1h_input_tokens=usage.cache_write_1h_tokens,
        reasoning_tokens=usage.reasoning_tokens,
    )
    return {prefix + key: value for key, value in figures.items()} | _non_empty(extra=extra)


def _non_empty(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}
