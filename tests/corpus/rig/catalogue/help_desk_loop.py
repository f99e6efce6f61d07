"""The help desk as a hand-written loop on OpenAI's client. Usage: help_desk_loop.py langfuse|openllmetry|otel"""

import atexit
import json
import os
import sys

import help_desk_story as story
import openai
from long_run_tracing import SINK, native
from pydantic import TypeAdapter, ValidationError, validate_call

LARGE, SMALL = "gpt-4.1", "gpt-4.1-mini"


def langfuse():
    import langfuse.openai

    atexit.register(langfuse.Langfuse(public_key="unused", secret_key="unused", base_url=SINK).flush)
    kinds = {"workflow": "span", "task": "span"}
    return lambda kind: langfuse.observe(as_type=kinds.get(kind, kind))


def openllmetry():
    from traceloop.sdk import Traceloop, decorators

    Traceloop.init(app_name="solar", api_endpoint=SINK, telemetry_enabled=False)
    return lambda kind: getattr(decorators, "task" if kind == "guardrail" else kind)()


def otel():
    """Only the model calls are instrumented, beneath one plain span."""
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

    span = native("openai")
    OpenAIInstrumentor().instrument()
    return lambda kind: span("support chat") if kind == "workflow" else lambda function: function


traced = {one.__name__: one for one in (langfuse, openllmetry, otel)}[sys.argv[1]]()
client = openai.OpenAI(max_retries=0)


def complete(model, system, messages, tools=()):
    specs = [{"name": t.__name__, "description": t.__doc__, "parameters": TypeAdapter(t).json_schema()} for t in tools]
    options = {"tools": [{"type": "function", "function": spec} for spec in specs]} if tools else {}
    options["messages"] = [{"role": "system", "content": system}, *messages]
    try:
        return client.chat.completions.create(model=model, **options).choices[0].message
    except openai.RateLimitError:
        return client.chat.completions.create(model=SMALL, **options).choices[0].message


def run_tool(tools, call):
    function = next(one for one in tools if one.__name__ == call.name)
    try:
        result = validate_call(traced("tool")(function))(**json.loads(call.arguments))
    except ValidationError as error:
        return "Error: " + "; ".join(f"{one['loc'][0]}: {one['msg']}" for one in error.errors())
    except OSError as error:
        return f"Error: {error}"
    return result if isinstance(result, str) else json.dumps(result)


def loop(model, system, messages, tools):
    while True:
        message = complete(model, system, messages, tools)
        messages.append(message.model_dump(exclude_none=True))
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": run_tool(tools, call.function)})


def user(content):
    return {"role": "user", "content": content}


@traced("agent")
def engineer(task):
    return loop(SMALL, story.ENGINEER, [user(task)], [story.fault_manual])


def ask_engineer(task: str) -> str:
    """Ask the engineer what a fault code means."""
    return engineer(task)


@traced("guardrail")
def screen(words):
    return complete(SMALL, story.GUARD, [user(words)]).content.startswith("PASS")


@traced("task")
def write_subject(reply):
    return complete(SMALL, story.TITLE, [user(story.ticket(reply))]).content


@traced("task")
def condense():
    summary = complete(SMALL, story.SUMMARY, [*history, user("Condense the above.")]).content
    history[:] = [{"role": "system", "content": f"Earlier in this chat: {summary}"}, history[-1]]


@traced("agent")
def solar_desk(words, photo=None):
    if not screen(words):
        return story.REFUSAL
    if len(history) > 10:
        condense()
    parts = [{"type": "text", "text": words}, {"type": "image_url", "image_url": {"url": photo}}]
    history.append(user(parts if photo else words))
    return loop(LARGE, story.DESK, history, [ask_engineer, *story.TOOLS])


@traced("workflow")
def support_chat():
    # OpenLLMetry would upload an inline image to its own service, so it gets a link, which nothing fetches.
    photo = "https://uploads.example/display.png" if sys.argv[1] == "openllmetry" else story.PHOTO_URL
    write_subject(solar_desk(story.TURNS[0], photo))
    for words in story.TURNS[1:]:
        print(solar_desk(words))


history = []
support_chat()
