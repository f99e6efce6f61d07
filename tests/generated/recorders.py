"""Writes a generated run as spans, in the way of several instrumentations."""

import json
import random

from otel_runtree.model.span import STATUS_ERROR, Event, Origin, Span
from tests.builders import EPOCH_NS, TRACE_ID

MODEL = "gpt-4.1-mini"


# A message is (role, text, calls, the call that it answers).
def _as_genai(role, text, calls, answered):
    if answered:
        return {"role": role, "parts": [{"type": "tool_call_response", "id": answered.id, "response": text}]}
    asked = [{"type": "tool_call", "id": call.id, "name": call.tool, "arguments": call.arguments} for call in calls]
    return {"role": role, "parts": [{"type": "text", "content": text}] * bool(text) + asked}


def _as_openai(role, text, calls, answered):
    asked = [
        {"id": call.id, "function": {"name": call.tool, "arguments": json.dumps(call.arguments)}} for call in calls
    ]
    more = {"tool_call_id": answered.id} if answered else {"tool_calls": asked} if calls else {}
    return {"role": role, "content": text or None} | more


def _as_anthropic(role, text, calls, answered):
    if answered:
        block = {"type": "tool_result", "tool_use_id": answered.id, "content": text, "is_error": answered.fails}
        return {"role": "user", "content": [block]}
    asked = [{"type": "tool_use", "id": call.id, "name": call.tool, "input": call.arguments} for call in calls]
    return {"role": role, "content": [{"type": "text", "text": text}] * bool(text) + asked}


def _as_gemini(role, text, calls, answered):
    """Gemini's calls have no ids."""
    if answered:
        response = {"error" if answered.fails else "result": text}
        return {"role": "user", "parts": [{"function_response": {"name": answered.tool, "response": response}}]}
    asked = [{"function_call": {"name": call.tool, "args": call.arguments}} for call in calls]
    return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}] * bool(text) + asked}


def _flat(prefix, value):
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for name, inner in pairs for key, leaf in _flat(f"{prefix}.{name}", inner).items()}
    return {} if value is None else {prefix: value}


class GenAI:
    def agent(self, name):
        return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}

    def request(self, history):
        messages = json.dumps([_as_genai(*entry) for entry in history])
        return {"gen_ai.operation.name": "chat", "gen_ai.request.model": MODEL, "gen_ai.input.messages": messages}

    def response(self, reply, tokens):
        counts = {"gen_ai.usage.input_tokens": tokens[0], "gen_ai.usage.output_tokens": tokens[1]}
        return {"gen_ai.output.messages": json.dumps([_as_genai(*reply)])} | counts

    def tool(self, call):
        stated = {"name": call.tool, "call.id": call.id, "call.arguments": json.dumps(call.arguments)}
        result = {} if call.fails else {"gen_ai.tool.call.result": call.result}
        return {"gen_ai.operation.name": "execute_tool"} | _flat("gen_ai.tool", stated) | result


class OpenInference:
    def agent(self, name):
        return {"openinference.span.kind": "AGENT", "agent.name": name}

    def request(self, history):
        messages = _flat("llm.input_messages", [{"message": _as_openai(*entry)} for entry in history])
        return {"openinference.span.kind": "LLM", "llm.model_name": MODEL} | messages

    def response(self, reply, tokens):
        counts = {"llm.token_count.prompt": tokens[0], "llm.token_count.completion": tokens[1]}
        return _flat("llm.output_messages.0.message", _as_openai(*reply)) | counts

    def tool(self, call):
        stated = {"openinference.span.kind": "TOOL", "tool.name": call.tool, "input.value": json.dumps(call.arguments)}
        return stated | ({} if call.fails else {"output.value": call.result})


class LangfuseOnAnthropic:
    def agent(self, name):
        return {"langfuse.observation.type": "agent"}

    def request(self, history):
        request = {"system": history[0][1], "messages": [_as_anthropic(*entry) for entry in history[1:]]}
        return _flat("langfuse.observation", {"type": "generation", "model.name": MODEL, "input": json.dumps(request)})

    def response(self, reply, tokens):
        usage = json.dumps({"input": tokens[0], "output": tokens[1]})
        return _flat("langfuse.observation", {"output": json.dumps(_as_anthropic(*reply)), "usage_details": usage})

    def tool(self, call):
        given = json.dumps({"args": [], "kwargs": call.arguments})
        return _flat(
            "langfuse.observation", {"type": "tool", "input": given, "output": None if call.fails else call.result}
        )


class MLflowOnGemini:
    def agent(self, name):
        return {"mlflow.spanType": '"AGENT"'}

    def request(self, history):
        contents = [_as_gemini(*entry) for entry in history[1:]]
        request = {"model": MODEL, "contents": contents, "config": {"system_instruction": history[0][1]}}
        return {"mlflow.spanType": '"LLM"', "mlflow.spanInputs": json.dumps(request)}

    def response(self, reply, tokens):
        usage = {"prompt_token_count": tokens[0], "candidates_token_count": tokens[1]}
        return {
            "mlflow.spanOutputs": json.dumps({"candidates": [{"content": _as_gemini(*reply)}], "usage_metadata": usage})
        }

    def tool(self, call):
        stated = {"mlflow.spanType": '"TOOL"', "mlflow.spanInputs": json.dumps(call.arguments)}
        return stated | ({} if call.fails else {"mlflow.spanOutputs": json.dumps(call.result)})


DIALECTS = {
    "genai": GenAI(),
    "openinference": OpenInference(),
    "langfuse": LangfuseOnAnthropic(),
    "mlflow": MLflowOnGemini(),
}


def record(top, dialect, seed, *, second=None, is_nested=False):
    """The run's spans. With `second`, that dialect records each call again, inside or beside the first."""
    chance, spans = random.Random(seed), []
    pace = chance.choice([1, 20, 400]) * 10**6

    def later(at_ns):
        return at_ns + int(pace * chance.uniform(0.2, 2))

    def add(name, parent, start, end, attributes, error=None, scope=dialect):
        span_id = f"{chance.getrandbits(64):016x}"
        spans.append(Span(TRACE_ID, span_id, parent and parent.span_id, name, start, end, attributes))
        spans[-1].origin = Origin(scope_name=f"{scope}.tracer")
        if error:
            spans[-1].status, spans[-1].events = STATUS_ERROR, [Event("exception", end, {"exception.message": error})]
        return spans[-1]

    def add_twice(name, parent, start, end, write, error=None):
        first = add(name, parent, start, end, write(DIALECTS[dialect]), error)
        if second:
            add(name, first if is_nested else parent, start + 1000, end - 1000, write(DIALECTS[second]), error, second)

    def run_call(call, parent, start):
        if not call.agent:
            end = later(start)
            add_twice(call.tool, parent, start, end, lambda recorder: recorder.tool(call), call.fails and call.result)
            return end
        span = add(call.tool, parent, start, None, DIALECTS[dialect].tool(call))
        span.end_ns = run_agent(call.agent, span, start + 1000, [("user", call.arguments["task"], (), None)]) + 1000
        return span.end_ns

    def run_agent(agent, parent, now, history):
        span = add(agent.name, parent, now, None, DIALECTS[dialect].agent(agent.name))
        history = [("system", agent.instructions, (), None), *history]
        for step in agent.steps:
            history += [("user", step.question, (), None)] if step.question else []
            reply = ("assistant", step.say, step.calls, None)
            if step.is_retried:
                add_twice(
                    "chat",
                    span,
                    now + 2000,
                    now := later(now),
                    lambda recorder, history=history: recorder.request(history),
                    "429 Too Many Requests",
                )
            add_twice(
                "chat", span, now + 2000, now := later(now),
                lambda recorder, at=history, said=reply, step=step:
                    recorder.request(at) | recorder.response(said, step.tokens),
            )  # fmt: skip
            now = max([now, *(run_call(call, span, now + chance.randint(2000, pace // 10)) for call in step.calls)])
            history += [reply, *(("tool", call.result, (), call) for call in step.calls)]
        span.end_ns = now + 1000
        return run_agent(agent.successor, parent, now + 3000, history[1:]) if agent.successor else span.end_ns

    root = add("request", None, EPOCH_NS + chance.randrange(10**9), None, {})
    root.end_ns = run_agent(top, root, root.start_ns + 1000, []) + 1000
    return spans
