"""The steps that work out what a tree of spans means, in the order in which each needs the ones before it."""

from __future__ import annotations

from otel_runtree.tree.agents import adopt_siblings, demote_turns, find_agents, promote_ancestors
from otel_runtree.tree.asides import find_asides
from otel_runtree.tree.calls import join_calls
from otel_runtree.tree.failures import describe_failures
from otel_runtree.tree.history import separate_history
from otel_runtree.tree.order import order_model_calls
from otel_runtree.tree.outcomes import find_outcomes
from otel_runtree.tree.twins import merge_twins

STEPS = (
    merge_twins,
    demote_turns,
    adopt_siblings,
    order_model_calls,
    separate_history,
    join_calls,
    find_agents,
    find_outcomes,
    find_asides,
    promote_ancestors,
    describe_failures,
)
