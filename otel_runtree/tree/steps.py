"""The steps that work out what a tree of spans means, in the order in which each needs the ones before it."""

from __future__ import annotations

from otel_runtree.tree.agents import find_agents
from otel_runtree.tree.calls import join_calls
from otel_runtree.tree.failures import describe_failures
from otel_runtree.tree.history import separate_history
from otel_runtree.tree.order import order_model_calls
from otel_runtree.tree.twins import merge_twins

STEPS = (merge_twins, order_model_calls, separate_history, join_calls, find_agents, describe_failures)
