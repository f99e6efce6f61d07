"""An orchestrator with two sub-agents, traced by one call to `attach()`. What the model replies is scripted.

    python agent.py TARGET

It plans one trip at once. Then each empty line on stdin plans another, and `late` adds a span to the last one.
"""

import itertools
import json
import sys
import time
import uuid
from contextlib import contextmanager, suppress

from opentelemetry import trace

import otel_runtree

MODEL = "gpt-4.1-mini"
CITIES = ["Bergen", "Porto", "Ljubljana", "Cork"]
tracer = trace.get_tracer("trip-planner")


def operation(kind, name, attributes):
    return tracer.start_as_current_span(f"{kind} {name}", attributes={"gen_ai.operation.name": kind, **attributes})


@contextmanager
def agent(name, task):
    """One run of an agent. Gives the messages that its model will be sent."""
    with operation("invoke_agent", name, {"gen_ai.agent.name": name}):
        yield [{"role": "user", "content": task}]


def say(messages, words, calls=()):
    """Stands in for a call to the model."""
    reply = {"role": "assistant", "content": words, "tool_calls": calls}
    sent, received = json.dumps(messages), json.dumps([reply])
    attributes = {
        "gen_ai.request.model": MODEL,
        "gen_ai.input.messages": sent,
        "gen_ai.output.messages": received,
        "gen_ai.usage.input_tokens": len(sent) // 4,
        "gen_ai.usage.output_tokens": len(received) // 4,
    }
    with operation("chat", MODEL, attributes):
        time.sleep(0.05)
    messages.append(reply)
    return words


def use(messages, thought, tool, **arguments):
    """The model asks for a tool or a sub-agent, and is given the result."""
    name, call_id = tool.__name__, uuid.uuid4().hex
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    say(messages, thought, [call])
    with operation("execute_tool", name, {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}):
        messages.append({"role": "tool", "tool_call_id": call_id, "content": tool(**arguments)})


def get_weather(city):
    return f"{city} has rain on Friday and is clear on Saturday."


def book_hotel(city, nights):
    return "Booked, reference BL-2041."


def researcher(task, city):
    with agent("researcher", task) as messages:
        use(messages, "The forecast will tell.", get_weather, city=city)
        return say(messages, "Saturday is the dry one.")


def booker(task, city):
    with agent("booker", task) as messages:
        use(messages, "I will ask for Friday and Saturday.", book_hotel, city=city, nights=2)
        return say(messages, "Two nights are booked.")


def orchestrator(city):
    """Returns the answer and the run's span."""
    with agent("orchestrator", f"Find me a dry day for hiking in {city}, and a room.") as messages:
        use(messages, "I need the facts before I book.", researcher, task="Which day will be dry?", city=city)
        use(messages, "Now for a room.", booker, task="Book the weekend.", city=city)
        return say(messages, f"Hike on Saturday. Your room in {city} is booked (BL-2041)."), trace.get_current_span()


def confirm(run):
    """A background job that was handed a run's span, and ends after it."""
    attributes = {"gen_ai.tool.name": "send_confirmation", "gen_ai.tool.call.result": "Sent."}
    with trace.use_span(run), operation("execute_tool", "send_confirmation", attributes):
        return "sent a late confirmation"


def main(target):
    otel_runtree.attach(target)

    cities, run = itertools.cycle(CITIES), None
    for line in itertools.chain([""], sys.stdin):
        if line.strip() == "late":
            answer = confirm(run)
        else:
            answer, run = orchestrator(next(cities))
        print("agent:", answer, flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(sys.argv[1])
