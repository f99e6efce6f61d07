"""The back office as a hand-written loop. Usage: back_office_loop.py langfuse|langsmith|openllmetry

OpenLLMetry's run is on Anthropic's client, and the others are on OpenAI's.
"""

import atexit
import json
import os
import sys

import anthropic
import back_office_story as story
import openai
from long_run_tracing import SINK, native
from pydantic import TypeAdapter

TOOLS = {one.__name__: one for one in (*story.READS, *story.CHANGES)}


def langfuse():
    import langfuse.openai

    atexit.register(langfuse.Langfuse(public_key="unused", secret_key="unused", base_url=SINK).flush)
    kinds = {"workflow": "span", "task": "span"}
    return openai.OpenAI(), lambda kind: langfuse.observe(as_type=kinds.get(kind, kind))


def langsmith():
    os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel")
    from langsmith import Client, traceable
    from langsmith.wrappers import wrap_openai

    native("openai")
    sender = Client(api_url=SINK, api_key="unused", info={})
    atexit.register(sender.flush)
    kinds = {"tool": "tool", "retriever": "retriever"}
    return wrap_openai(openai.OpenAI()), lambda kind: traceable(run_type=kinds.get(kind, "chain"), client=sender)


def openllmetry():
    from traceloop.sdk import Traceloop, decorators

    Traceloop.init(app_name="laundry", api_endpoint=SINK, telemetry_enabled=False)
    return anthropic.Anthropic(), lambda kind: getattr(decorators, "tool" if kind == "retriever" else kind)()


client, traced = {one.__name__: one for one in (langfuse, langsmith, openllmetry)}[sys.argv[1]]()


def run_tool(name, arguments):
    """Returns the result, and whether the supervisor refused the call."""
    if TOOLS[name] in story.CHANGES and not story.allowed(name):
        return story.DENIAL, True
    result = traced("tool")(TOOLS[name])(**arguments)
    return result if isinstance(result, str) else json.dumps(result), False


def openai_step(system, messages, tools):
    specs = [{"name": t.__name__, "description": t.__doc__, "parameters": TypeAdapter(t).json_schema()} for t in tools]
    options = {"tools": [{"type": "function", "function": spec} for spec in specs]} if tools else {}
    options["messages"] = [{"role": "system", "content": system}, *messages]
    reply = client.chat.completions.create(model="gpt-4.1" if tools else "gpt-4.1-mini", **options).choices[0].message
    messages.append(reply.model_dump(exclude_none=True))
    for call in reply.tool_calls or ():
        result, refused = run_tool(call.function.name, json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": f"Error: {result}" if refused else result})
    return None if reply.tool_calls else reply.content


def anthropic_step(system, messages, tools):
    specs = [
        {"name": t.__name__, "description": t.__doc__, "input_schema": TypeAdapter(t).json_schema()} for t in tools
    ]
    options = {"model": "claude-sonnet-4-6", "tools": specs} if tools else {"model": "claude-haiku-4-5"}
    blocks = client.messages.create(system=system, messages=messages, max_tokens=800, **options).content
    messages.append({"role": "assistant", "content": [one.model_dump(exclude_none=True) for one in blocks]})
    results = []
    for call in (one for one in blocks if one.type == "tool_use"):
        result, refused = run_tool(call.name, call.input)
        results.append({"type": "tool_result", "tool_use_id": call.id, "content": result, "is_error": refused})
    if not results:
        return blocks[-1].text
    messages.append({"role": "user", "content": results})
    return None


def loop(system, words, messages, tools=()):
    step = openai_step if isinstance(client, openai.OpenAI) else anthropic_step
    messages.append({"role": "user", "content": words})
    while (reply := step(system, messages, tools)) is None:
        pass
    return reply


@traced("task")
def sort_request(words):
    return json.loads(loop(story.ROUTER, words, []))


@traced("retriever")
def search_terms(query):
    return [{"page_content": passage, "type": "Document"} for passage in story.TERMS]


@traced("task")
def proofread(note):
    return loop(story.REVIEWER, note, [])


@traced("task")
def keep_preferences(words):
    return loop(story.MEMORY, words, [])


@traced("agent")
def billing(words):
    if not history:
        passages.extend(one["page_content"] for one in search_terms(sort_request(words)["search"]))
    reply = loop(story.with_terms(passages), words, history, TOOLS.values())
    while story.is_note(reply) and (verdict := proofread(reply)).startswith("REVISE"):
        reply = loop(story.with_terms(passages), story.feedback(verdict), history, TOOLS.values())
    return reply


@traced("workflow")
def invoice_dispute():
    for words in story.TURNS:
        print(billing(words))
    keep_preferences(story.TURNS[2])


history, passages = [], []
invoice_dispute()
