"""A run: what a span means, and the place that the tree steps give it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from otel_runtree.dialects.message import Call, Message
from otel_runtree.dialects.reading import Reading
from otel_runtree.item import Status, Usage

Kind: TypeAlias = Literal["agent", "llm", "embedding", "tool", "retriever", "chain"]

# Sources without clocks count from zero, so a time within a year of it is no date.
YEAR_NS = 31_536_000 * 10**9


class Run(Struct, eq=False):
    """Runs compare by identity. One that the tree steps made up has no readings."""

    id: str
    """The id that its turns' ids start with: its span's, or that of the twin that ended first."""
    name: str
    kind: Kind
    start: int
    end: int
    readings: list[Reading] = []
    """Its own span's, then those of the spans that were merged into it."""
    status: Status | None = "success"
    exception: str = ""
    status_message: str = ""
    paused: bool = False

    typed: bool = False
    """An attribute stated the kind."""
    named: bool = False
    """The name is one that the application chose, not a class's or an operation's."""
    wrapper: bool = False
    """A framework's own span around its loop, or transport."""
    step: bool = False
    """The application's own step. It never folds."""
    agent_name: str | None = None
    """The agent that the span says it works for."""
    in_agent_loop: bool = False
    """Its parent is an agent, though nothing on the parent says so."""

    final_tools: Sequence[str] = ("final_answer", "final_result")
    """Tools that the framework offers so that the model can end its loop. These are smolagents' and Pydantic AI's."""

    model: str | None = None
    response_id: str | None = None
    usage: Usage | None = None
    instructions: Sequence[str] = ()
    inputs: Sequence[Message] = ()
    is_cut: bool = False
    """The end of its input is lost."""
    reply: Message | None = None
    replied_at: int = 0
    """When the span that holds the reply ended."""
    hosted_results: Sequence[Message] = ()
    """Results of the tools that the provider ran within this model call."""

    call_id: str | None = None
    arguments: Any = None
    """Read only when needed: the model's request is the better copy."""
    result: Message | None = None

    # The tree steps fill in the rest.
    parent: Run | None = None
    children: list[Run] = []
    holder: Run | None = None
    """The nearest run above that is not a plain chain."""
    agent: Run | None = None
    """The nearest agent at or above it."""
    merged_into: Run | None = None
    request: Request | None = None
    """The model's call that this run carried out."""
    requests: Sequence[Request] = ()
    tool: Run | None = None
    """On an agent, the tool run that started it and is now one with it."""
    previous: Run | None = None
    """The model call whose conversation this one continues."""
    opened_by: Request | None = None
    """The call whose argument this conversation starts from."""
    news: Sequence[Message] = ()
    """What the input holds that nobody had said."""
    context: int = 0
    """How many of the news, at the front, were replayed from an earlier trace."""
    error: str = ""
    echoes: bool = False
    """Its failure only repeats one beneath it."""
    home: Run | None = None
    """The run that shows it in the item: itself, unless it was folded."""
    total: Usage | None = None
    node_id: str = ""
    warnings: Sequence[tuple[str, str]] = ()

    @property
    def is_delegated(self) -> bool:
        return self.kind == "agent" and (self.tool is not None or self.request is not None)

    @property
    def is_final_answer(self) -> bool:
        if self.kind != "tool" or self.status == "error":
            return False
        return self.name in (self.request.llm if self.request else self).final_tools

    @property
    def is_in_call(self) -> bool:
        return self.holder is not None and self.holder.kind != "agent"

    def recorded_arguments(self) -> Any:
        if not self.arguments:
            self.arguments = next(filter(None, (reading.arguments() for reading in self.readings)), ())
        return self.arguments

    def warn(self, code: str, message: str) -> None:
        self.warnings = (*self.warnings, (code, message))

    def get(self, field: Any) -> Any:
        """A field from the first of its spans that has it."""
        for reading in self.readings:
            if field in reading.plan.sources and (value := reading.get(field)) is not None:
                return value
        return None


class Request(Struct, eq=False):
    """A call that a model asked for, and what came of it."""

    call: Call
    llm: Run
    position: int
    arguments: Any
    result: Message | None = None
    reader: Run | None = None
    """The model call that was given the result."""
    run: Run | None = None
    is_handoff: bool = False
    has_opened: bool = False
