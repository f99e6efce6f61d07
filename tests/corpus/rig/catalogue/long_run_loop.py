"""The long story as a hand-written loop. Usage: long_run_loop.py langwatch|langtrace openai|anthropic"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import long_run_story as story
from long_run_tracing import instrument
from pydantic import TypeAdapter, ValidationError, validate_call

INSTRUMENTATION, PROVIDER = sys.argv[1:]
span = instrument(INSTRUMENTATION, PROVIDER)
SUMMARISER = "You shorten a chat so that it can go on. Keep every booking and decision."


def traced(kind, function):
    if INSTRUMENTATION == "langwatch":
        import langwatch

        return langwatch.span(name=function.__name__, type=kind)(function)
    from langtrace_python_sdk import with_langtrace_root_span

    return with_langtrace_root_span(function.__name__)(function)


class OpenAIChat:
    large, small = "gpt-4.1", "gpt-4.1-mini"

    def __init__(self):
        from openai import OpenAI

        self.client = OpenAI()

    def reply(self, model, system, messages, tools, sheet=False):
        specs = [
            {"name": t.__name__, "description": t.__doc__, "parameters": TypeAdapter(t).json_schema()} for t in tools
        ]
        options = {"tools": [{"type": "function", "function": spec} for spec in specs]} if tools else {}
        if sheet:
            schema = {"name": "TourSheet", "schema": story.TourSheet.model_json_schema()}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        prompt = [{"role": "system", "content": system}, *messages]
        message = self.client.chat.completions.create(model=model, messages=prompt, **options).choices[0].message
        calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
        return message.model_dump(exclude_none=True), message.content, calls

    def results(self, results):
        return [{"role": "tool", "tool_call_id": id_, "content": text} for id_, text, _ in results]


class AnthropicChat:
    large, small = "claude-sonnet-4-6", "claude-haiku-4-5"

    def __init__(self):
        from anthropic import Anthropic

        self.client = Anthropic()

    def reply(self, model, system, messages, tools, sheet=False):
        specs = [
            {"name": t.__name__, "description": t.__doc__, "input_schema": TypeAdapter(t).json_schema()} for t in tools
        ]
        options = {"tools": specs} if tools else {}
        if sheet:
            options["output_config"] = {
                "format": {"type": "json_schema", "schema": story.TourSheet.model_json_schema()}
            }
        blocks = self.client.messages.create(
            model=model, max_tokens=800, system=system, messages=messages, **options
        ).content
        calls = [(b.id, b.name, b.input) for b in blocks if b.type == "tool_use"]
        message = {"role": "assistant", "content": [b.model_dump(exclude_none=True) for b in blocks]}
        return message, "".join(b.text for b in blocks if b.type == "text"), calls

    def results(self, results):
        blocks = [
            {"type": "tool_result", "tool_use_id": i, "content": text, "is_error": bad} for i, text, bad in results
        ]
        return [{"role": "user", "content": blocks}]


chat = {"openai": OpenAIChat, "anthropic": AnthropicChat}[PROVIDER]()


def run_tool(tools, id_, name, arguments):
    function = next(one for one in tools if one.__name__ == name)
    try:
        return id_, traced("tool", validate_call(function))(**arguments), False
    except ValidationError as error:
        return id_, "; ".join(f"{one['loc'][0]}: {one['msg']}" for one in error.errors()), True
    except OSError as error:
        return id_, f"Failed: {error}", True


def shorten_history(messages):
    packed = [{"role": "user", "content": json.dumps(messages)}]
    return chat.reply(chat.small, SUMMARISER, packed, [])[1]


def loop(model, system, messages, tools, sheet=False):
    while True:
        if len(messages) > 8:
            summary = traced("chain", shorten_history)(messages[:-2])
            messages[:-2] = [{"role": "user", "content": f"Notes on the chat so far: {summary}"}]
        message, text, calls = chat.reply(model, system, list(messages), tools, sheet)
        messages.append(message)
        if not calls:
            return text
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(copy_context().run, run_tool, tools, *call) for call in calls]
        messages += chat.results([job.result() for job in jobs])


def surveyor(task):
    return loop(chat.small, story.SURVEYOR, [{"role": "user", "content": task}], [story.hall_plan])


def ask_surveyor(task: str) -> str:
    """Have the surveyor check one hall."""
    return traced("agent", surveyor)(task)


def tour_manager(words, sheet):
    history.append({"role": "user", "content": words})
    return loop(chat.large, story.MANAGER, history, [ask_surveyor, story.hire_van, story.road_closures], sheet)


history = []
with span("tour chat") as root:
    if INSTRUMENTATION == "langwatch":
        root.autotrack_openai_calls(chat.client)
    print(traced("agent", tour_manager)(story.FIRST, False))
    print(story.TourSheet.model_validate_json(traced("agent", tour_manager)(story.SECOND, True)))
