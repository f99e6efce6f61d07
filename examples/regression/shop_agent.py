"""A support agent in three versions. Rules stand in for its model, so it needs no key."""

import json
import re

from opentelemetry import trace

ORDERS = {"A-17": "arrives on Friday", "A-170": "is still being packed", "B-42": "was delivered on Monday"}
# The first version needs the dash. The second does without it, but reads only two digits. The third is right.
ORDER_NUMBER = {"1": r"([A-Z])-(\d+)", "2": r"([A-Z])-?(\d\d)", "3": r"([A-Z])-?(\d+)"}

tracer = trace.get_tracer("shop")


def run(question, version):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
    with tracer.start_as_current_span("invoke_agent support", attributes=attributes) as span:
        span.set_attribute("gen_ai.input.messages", _messages("user", question))
        if not (found := re.search(ORDER_NUMBER[version], question)):
            raise LookupError("the question names no order")
        order = f"{found[1]}-{found[2]}"
        answer = f"Order {order} {find_order(order)}."
        span.set_attribute("gen_ai.output.messages", _messages("assistant", answer))
        return answer


def find_order(order):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "find_order",
        "gen_ai.tool.call.arguments": json.dumps({"order": order}),
        "gen_ai.tool.call.result": ORDERS[order],
    }
    with tracer.start_as_current_span("execute_tool find_order", attributes=attributes):
        return ORDERS[order]


def _messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])
