"""The scenario as a hand-written, streaming tool loop over a plain client; the scripts supply the tracing.

The application retries a refused model call itself, with the client's own retries off.
"""

import inspect
import json
import time

import desk
from pydantic import create_model


def schema(function):
    fields = {name: (p.annotation, ...) for name, p in inspect.signature(function).parameters.items()}
    return create_model(function.__name__, **fields).model_json_schema()


def as_text(result):
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


class Bedrock:
    def __init__(self):
        import boto3
        from botocore.config import Config

        self.client = boto3.client(
            "bedrock-runtime", endpoint_url=desk.URL, config=Config(retries={"total_max_attempts": 1})
        )
        self.busy = self.client.exceptions.ThrottlingException

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def ask(self, agent, functions, history):
        specs = [
            {"toolSpec": {"name": f.__name__, "description": f.__doc__, "inputSchema": {"json": schema(f)}}}
            for f in functions
        ]
        response = self.client.converse_stream(
            modelId=desk.BEDROCK,
            system=[{"text": desk.INSTRUCTIONS[agent]}],
            messages=list(history),
            toolConfig={"tools": specs},
        )
        text, uses = "", []
        for event in response["stream"]:
            if start := event.get("contentBlockStart"):
                uses.append(start["start"]["toolUse"] | {"input": ""})
            elif delta := event.get("contentBlockDelta", {}).get("delta"):
                if "text" in delta:
                    text += delta["text"]
                else:
                    uses[-1]["input"] += delta["toolUse"]["input"]
        uses = [use | {"input": json.loads(use["input"])} for use in uses]
        history.append(
            {"role": "assistant", "content": ([{"text": text}] if text else []) + [{"toolUse": u} for u in uses]}
        )
        return text, [(use["toolUseId"], use["name"], use["input"]) for use in uses]

    def report(self, results):
        blocks = [
            {"toolUseId": id_, "content": [{"text" if isinstance(r, str) else "json": r}]} for id_, _, r in results
        ]
        return {"role": "user", "content": [{"toolResult": block} for block in blocks]}


class Gemini:
    def __init__(self):
        from google import genai

        self.types, self.busy = genai.types, genai.errors.ClientError
        self.client = genai.Client(http_options={"base_url": desk.URL, "retry_options": {"attempts": 1}})

    def user(self, text):
        return self.types.Content(role="user", parts=[self.types.Part(text=text)])

    def ask(self, agent, functions, history):
        t = self.types
        tools = [
            t.FunctionDeclaration(name=f.__name__, description=f.__doc__, parameters_json_schema=schema(f))
            for f in functions
        ]
        config = t.GenerateContentConfig(
            system_instruction=desk.INSTRUCTIONS[agent], tools=[t.Tool(function_declarations=tools)]
        )
        chunks = self.client.models.generate_content_stream(model=desk.GEMINI, contents=list(history), config=config)
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        text, calls = "".join(part.text or "" for part in parts), [part for part in parts if part.function_call]
        history.append(t.Content(role="model", parts=([t.Part(text=text)] if text else []) + calls))
        return text, [(None, part.function_call.name, part.function_call.args) for part in calls]

    def report(self, results):
        respond = self.types.Part.from_function_response
        return self.types.Content(
            role="user", parts=[respond(name=name, response={"result": r}) for _, name, r in results]
        )


class Anthropic:
    def __init__(self):
        import anthropic

        self.client, self.busy = anthropic.Anthropic(max_retries=0), anthropic.RateLimitError

    def user(self, text):
        return {"role": "user", "content": text}

    def ask(self, agent, functions, history):
        tools = [{"name": f.__name__, "description": f.__doc__, "input_schema": schema(f)} for f in functions]
        with self.client.messages.stream(
            model=desk.ANTHROPIC, max_tokens=1024, system=desk.INSTRUCTIONS[agent], messages=list(history), tools=tools
        ) as stream:
            text = "".join(stream.text_stream)
            blocks = stream.get_final_message().content
        history.append({"role": "assistant", "content": blocks})
        return text, [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"]

    def report(self, results):
        return {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": i, "content": as_text(r)} for i, _, r in results],
        }


def untraced(_):
    return lambda function: function


def run(chat, *, agent=untraced, tool=untraced):
    """agent(name) and tool(name) each return a tracing decorator."""

    def make_agent(name, functions):
        history = []
        traced = {f.__name__: tool(f.__name__)(f) for f in functions}

        @agent(name)
        def run_agent(message: str) -> str:
            history.append(chat.user(message))
            while True:
                try:
                    text, calls = chat.ask(name, functions, history)
                except chat.busy:
                    time.sleep(0.1)
                    text, calls = chat.ask(name, functions, history)
                if not calls:
                    return text
                history.append(chat.report([(id_, called, traced[called](**args)) for id_, called, args in calls]))

        return run_agent

    def billing_specialist(task: str) -> str:
        """Ask billing a question."""
        return make_agent(desk.SUB, desk.TOOLS[desk.SUB])(task)

    main = make_agent(desk.MAIN, [*desk.TOOLS[desk.MAIN], billing_specialist])
    for turn in desk.TURNS:
        print(main(turn))
