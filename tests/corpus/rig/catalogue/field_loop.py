"""Small applications on the providers' own clients, each with its instrumentation: field_loop.py CASE"""

import asyncio
import contextlib
import io
import json
import re
import sys

from long_run_tracing import SINK, openlit
from workflows_tracing import instrument


def meters():
    import anthropic
    from traceloop.sdk import Traceloop
    from traceloop.sdk.decorators import agent, tool, workflow

    Traceloop.init(app_name="meter-notebook", api_endpoint=SINK, telemetry_enabled=False)
    client, messages = anthropic.Anthropic(), []
    scope = {"kwh": {"Mon": 310, "Tue": 295, "Wed": 480, "Thu": 305, "Fri": 290}}
    system = "You analyse meter readings in the dict kwh. Write a python block to compute, or plain words to answer."

    @tool(name="run_python")
    def run_python(code):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, scope)
        return printed.getvalue()

    @agent(name="energy_analyst")
    def answer(question):
        messages.append({"role": "user", "content": question})
        while True:
            reply = client.messages.create(model="claude-sonnet-4-6", max_tokens=800, system=system, messages=messages)
            text = reply.content[0].text
            messages.append({"role": "assistant", "content": text})
            if not (block := re.search(r"```python\n(.*?)```", text, re.DOTALL)):
                return text
            messages.append({"role": "user", "content": f"Execution output:\n{run_python(block[1])}"})

    @workflow(name="notebook_session")
    def session():
        for question in ("Which day did the workshop use most power?", "What did that spike cost at 28p a unit?"):
            print(answer(question))

    session()


def tenancy():
    span = instrument("gemini-otel")
    from google import genai

    client = genai.Client()

    def search_lease(query: str) -> list[str]:
        """Search the clauses of the tenant's lease."""
        return ["14.2 No animal may be kept without written consent.", "14.3 Consent is decided within 28 days."]

    def generate(rule, words, **options):
        config = {"system_instruction": rule, **options}
        return client.models.generate_content(model="gemini-2.5-flash", contents=words, config=config).text

    with span("POST /ask"):
        rule = "You explain tenants' leases to them."
        reply = generate(rule, "Am I allowed to get a cat in my flat?", tools=[search_lease])
        rule = "Check that the text gives no legal advice and no personal data. Return JSON with allowed and reason."
        verdict = json.loads(generate(rule, reply, response_mime_type="application/json"))
        print(reply if verdict["allowed"] else "Please ring the lettings office.")


def freight():
    span = openlit("openai")
    import openai

    client = openai.AsyncOpenAI()
    messages = [{"role": "system", "content": "You quote for pallet freight."}]
    parameters = {"type": "object", "properties": {"to": {"type": "string"}, "pallets": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "carrier_rates", "parameters": parameters}}]
    polling = asyncio.Event()

    async def carrier_rates(to, pallets):
        polling.set()
        await asyncio.sleep(30 if to == "Porto" else 0.05)
        return json.dumps({"service": "groupage-48", "eur": 465})

    async def answer(words):
        messages.append({"role": "user", "content": words})
        while True:
            response = await client.chat.completions.create(model="gpt-4.1", messages=messages, tools=tools)
            reply = response.choices[0].message
            results = [
                {
                    "role": "tool",
                    "tool_call_id": c.id,
                    "content": await carrier_rates(**json.loads(c.function.arguments)),
                }
                for c in reply.tool_calls or ()
            ]
            messages.extend([reply.model_dump(exclude_none=True), *results])
            if not results:
                return reply.content

    async def chat():
        stopped = asyncio.create_task(answer("Price three pallets to Porto for me."))
        await polling.wait()
        await asyncio.sleep(2)
        stopped.cancel()  # The customer presses Stop, and types a correction.
        await asyncio.sleep(5.5)
        words = "Sorry, wrong depot, they are going to Vigo."
        print(await answer(words))
        said = "\n".join(one["content"] for one in messages if one["role"] == "user")
        prompt = [
            {"role": "system", "content": "Write a short title for this chat."},
            {"role": "user", "content": said},
        ]
        await client.chat.completions.create(model="gpt-4.1-mini", messages=prompt)

    with span("websocket /quotes"):
        asyncio.run(chat())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
