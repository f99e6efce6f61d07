"""A hand-written tool loop, traced with nothing but the OpenTelemetry SDK and the GenAI conventions."""

import json

from openai import OpenAI
from opentelemetry import trace

import otel_runtree

otel_runtree.attach("runs/")
tracer = trace.get_tracer("hotel-booker")
client = OpenAI()

MODEL = "gpt-4.1-mini"
BOOK_HOTEL = {
    "name": "book_hotel",
    "description": "Book Hotel Azul or Casa Verde.",
    "parameters": {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
}


def book_hotel(name):
    if name == "Hotel Azul":
        raise LookupError("no rooms left on those dates")
    return "Confirmed under reference CV-7731"


def operation(kind, name, attributes):
    return tracer.start_as_current_span(f"{kind} {name}", attributes={"gen_ai.operation.name": kind, **attributes})


def ask_model(messages):
    # The messages can stay in the provider's own shape.
    attributes = {"gen_ai.request.model": MODEL, "gen_ai.input.messages": json.dumps(messages)}
    with operation("chat", MODEL, attributes) as span:
        tools = [{"type": "function", "function": BOOK_HOTEL}]
        response = client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
        reply = response.choices[0].message.model_dump(exclude_none=True)
        span.set_attribute("gen_ai.output.messages", json.dumps([reply]))
        span.set_attribute("gen_ai.usage.input_tokens", response.usage.prompt_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", response.usage.completion_tokens)
        return reply


def call_tool(call):
    # The arguments and the result are read from the model's messages, joined by the call's id.
    name = call["function"]["name"]
    try:
        with operation("execute_tool", name, {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call["id"]}):
            result = book_hotel(**json.loads(call["function"]["arguments"]))
    except LookupError as error:
        result = f"Error: {error}"
    return {"role": "tool", "tool_call_id": call["id"], "content": result}


def run_agent(task):
    messages = [{"role": "system", "content": "You are the booker. Reserve rooms."}, {"role": "user", "content": task}]
    with operation("invoke_agent", "booker", {"gen_ai.agent.name": "booker"}):
        while "tool_calls" in (reply := ask_model(messages)):
            messages += [reply, *map(call_tool, reply["tool_calls"])]
        return reply["content"]


print(run_agent("Reserve one double for two nights."))
