"""Asserts on what a Pydantic AI agent did, and not only on its answer. The model is scripted, so no key is needed."""

import pytest
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import otel_runtree

Agent.instrument_all()


def scripted(*replies):
    remaining = iter(replies)
    return FunctionModel(lambda messages, info: ModelResponse(parts=[next(remaining)]))


@pytest.fixture
def desk():
    billing = Agent(
        scripted(
            ToolCallPart("refund", {"order": "A17"}),
            ToolCallPart("refund", {"order": "A-17"}),
            TextPart("I refunded 40 euros."),
        ),
        name="billing",
    )
    desk = Agent(
        scripted(ToolCallPart("ask_billing", {"task": "Refund order A17."}), TextPart("Your money is on its way.")),
        name="desk",
    )

    @billing.tool_plain
    def refund(order: str) -> str:
        """Refund an order."""
        if "-" not in order:
            raise ModelRetry("an order number has a dash")
        return "40 euros refunded"

    @desk.tool_plain
    async def ask_billing(task: str) -> str:
        """Hand a task to billing."""
        return (await billing.run(task)).output

    return desk


def test_billing_refunds_once_after_correcting_the_order_number(desk):
    with otel_runtree.capture() as runs:
        desk.run_sync("I want my money back for A17.")

    [run] = runs
    calls = run.tool_calls(agent="billing")
    assert [(call.name, call.arguments, call.failed) for call in calls] == [
        ("refund", {"order": "A17"}, True),
        ("refund", {"order": "A-17"}, False),
    ]
    assert calls[-1].result == "40 euros refunded"


def test_the_desk_only_delegates(desk):
    with otel_runtree.capture() as runs:
        desk.run_sync("I want my money back for A17.")

    [run] = runs
    assert [call.name for call in run.tool_calls(agent="desk")] == ["ask_billing"]
    assert [message["role"] for message in run.messages()] == ["user", "assistant", "tool", "assistant"]
    assert run.messages(agent="billing")[0] == {"role": "user", "content": "Refund order A17."}
