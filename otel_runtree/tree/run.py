"""A run: the spans that record one piece of work, its place in the tree, and what the steps derive about it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from otel_runtree.dialects.facts import Kind, SpanFacts
from otel_runtree.dialects.fields import Field
from otel_runtree.dialects.message import Call, Message
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.model.item_parts import Status, Usage
from otel_runtree.model.span import Span
from otel_runtree.tree.rules import Rule

T = TypeVar("T")


class Run(Struct, eq=False):
    """Runs compare by identity. A run that the steps made up has no spans."""

    id: str
    """The id that its turns' ids start with: its span's, or that of the twin that ended first."""
    spans: list[SpanFacts]
    """Its own span, then those that were merged into it."""

    # These start as the span's facts, and change as the steps merge spans and correct kinds.
    kind: Kind
    name: str
    start: int
    end: int
    status: Status | None = "success"
    name_is_chosen: bool = False
    is_wrapper: bool = False
    is_step: bool = False
    is_paused: bool = False
    agent_name: str | None = None
    model: str | None = None
    response_id: str | None = None
    usage: Usage | None = None
    instructions: Sequence[str] = ()
    inputs: Sequence[Message] = ()
    input_is_cut: bool = False
    reply: Message | None = None
    replied_at: int = 0
    """When the span that holds the reply ended."""
    hosted_results: Sequence[Message] = ()
    call_id: str | None = None
    result: Message | None = None

    # These are the links. `Tree.relink` works out the others from `parent`.
    parent: Run | None = None
    children: list[Run] = []
    depth: int = 0
    sequence: int = 0
    """Orders runs that start at the same time, as many do under a coarse clock."""
    enclosing_run: Run | None = None
    """The nearest run above that is not a plain chain."""
    members: list[Run] = []
    """The agents and calls whose enclosing run this is, in order of start."""
    agent: Run | None = None
    """The nearest agent at or above it."""
    merged_into: Run | None = None

    # The steps derive the rest.
    request: Request | None = None
    """The model's call that this run carried out."""
    requests: Sequence[Request] = ()
    tool: Run | None = None
    """On an agent, the tool run that started it and was merged into it."""
    previous: Run | None = None
    """The model call whose conversation this one continues."""
    opened_by: Request | None = None
    """The call whose argument this conversation starts from."""
    new_messages: Sequence[Message] = ()
    """The messages of the input that nobody had said in this trace."""
    unpaired_results: Sequence[Message] = ()
    """Results in the input that fit no request."""
    replayed_count: int = 0
    """How many of the new messages, at the front, were replayed from an earlier trace."""
    inserted: Sequence[Message] = ()
    """Messages that nobody said, and that stand within history that was said, as a summary does."""
    resumed: Sequence[Run] = ()
    """The runs that carried out calls which this one replays from an earlier trace."""
    refused: dict[str | None, Run] = {}
    """By call id, the replayed calls that were refused in this trace."""
    aside_rule: Rule | None = None
    """Why it is beside the dialogue, if it is."""
    holds_only_asides: bool = False
    is_final_answer: bool = False
    """True for the call through which a model gives its answer."""
    result_is_empty: bool = False
    result_is_wrapped: bool = False
    """True if the other tools' results have the same one key, which is then the framework's."""
    error: str = ""
    repeats_failure: bool = False
    """True if its failure only repeats one beneath it."""
    shown_as: Run | None = None
    """The run that shows it in the item: itself, unless it was folded."""
    total: Usage | None = None
    is_usage_copy: bool = False
    node_id: str = ""
    warnings: Sequence[tuple[str, str]] = ()
    cached_arguments: Any = None
    cached_recorders: frozenset[tuple[Hashable, str]] = frozenset()

    @classmethod
    def of(cls, facts: SpanFacts) -> Run:
        # The arguments are positional because this runs once for every span.
        return cls(
            facts.span.span_id, [facts], facts.kind, facts.name, facts.start, facts.end, facts.status,
            facts.name_is_chosen, facts.is_wrapper, facts.is_step, facts.is_paused, facts.agent_name,
            facts.model, facts.response_id, facts.usage, facts.instructions, facts.inputs, facts.input_is_cut,
            facts.reply, facts.end if facts.reply else 0, facts.hosted_results, facts.call_id, facts.result,
        )  # fmt: skip

    @property
    def span(self) -> Span:
        """Its own span. A made-up run has none, and raises IndexError."""
        return self.spans[0].span

    @property
    def kind_is_stated(self) -> bool:
        return bool(self.spans) and self.spans[0].kind_is_stated

    @property
    def exception(self) -> str:
        for facts in self.spans:
            if facts.exception:
                return facts.exception
        return ""

    @property
    def status_message(self) -> str:
        return next((facts.status_message for facts in self.spans if facts.status_message), "")

    @property
    def is_delegated(self) -> bool:
        return self.kind == "agent" and (self.tool is not None or self.request is not None)

    @property
    def has_a_task(self) -> bool:
        """True for an agent that works for its caller. One that was handed the conversation speaks to the user."""
        return self.is_delegated and not (self.request and self.request.is_handoff)

    @property
    def is_silent(self) -> bool:
        """True for a model span that records nothing, as frameworks put beside the real ones."""
        return not (self.inputs or self.instructions or self.reply or self.usage) and self.status == "success"

    @property
    def outcome(self) -> str:
        """What a call's own spans say came of it."""
        return self.result.text if self.result and self.result.text else self.exception

    @property
    def is_in_call(self) -> bool:
        return self.enclosing_run is not None and self.enclosing_run.kind != "agent"

    @property
    def is_transport(self) -> bool:
        """True for a framework's or a client's own span beneath a call."""
        return self.is_wrapper and self.kind == "chain" and self.is_in_call

    @property
    def recorders(self) -> frozenset[tuple[Hashable, str]]:
        if not self.cached_recorders:
            self.cached_recorders = frozenset([facts.recorder for facts in self.spans])
        return self.cached_recorders

    def recorded_arguments(self) -> Any:
        """The arguments on its own spans. They are parsed only when needed, since the request's are the better copy."""
        if not self.cached_arguments:
            found = (facts.arguments or facts.fields.arguments() for facts in self.spans)
            self.cached_arguments = next(filter(None, found), ())
        return self.cached_arguments

    def first(self, read: Callable[[FieldReader], T | None]) -> T | None:
        """What `read` finds in the first of its spans where it finds anything."""
        for facts in self.spans:
            if value := read(facts.fields):
                return value
        return None

    def stated(self, field: Field) -> Any:
        """A field from the first of its spans that has it."""
        for facts in self.spans:
            if field in facts.fields.sources and (value := facts.fields.get(field)) is not None:
                return value
        return None

    def warn(self, code: str, message: str) -> None:
        if (code, message) not in self.warnings:
            self.warnings = (*self.warnings, (code, message))


class Request(Struct, eq=False):
    """A call that a model asked for, and what came of it."""

    call: Call
    llm: Run
    position: int
    arguments: Any
    result: Message | None = None
    read_by: Run | None = None
    """The model call that was given the result."""
    run: Run | None = None
    rule: Rule | None = None
    """The evidence on which `run` was paired with it."""
    id_is_shared: bool = False
    """True if another request in the trace has the same call id."""
    is_handoff: bool = False
    opened_a_conversation: bool = False


def survivor(run: Run) -> Run:
    """The run that this one was merged into, however many merges ago; or itself."""
    path = []
    while run.merged_into:
        path.append(run)
        run = run.merged_into
    for merged in path:
        merged.merged_into = run
    return run


def is_above(run: Run, other: Run) -> bool:
    above: Run | None = other
    while above and above is not run:
        above = above.parent
    return above is run


def ancestors(run: Run) -> Iterator[Run]:
    """The runs above, from the parent up."""
    while run.parent:
        yield (run := run.parent)
