"""Hand-written workflows on the providers' own SDKs. Usage: workflows_plain_sdks.py CASE"""

import json
import os
import re
import sys

from workflows_tracing import instrument


def said(role, content):
    return {"role": role, "content": content}


def gemini():
    from google import genai

    return genai.Client(api_key="unused", http_options={"base_url": os.environ["GOOGLE_GEMINI_BASE_URL"]})


def text_react():
    from openai import OpenAI

    span, client = instrument("openai-openllmetry"), OpenAI()
    actions = {"tile_size": lambda _: "0.09 square metres apiece", "box_count": lambda _: "packed in elevens"}
    instructions = (
        "You run in a loop of Thought, Action, PAUSE, Observation. At the end you output an Answer.\n"
        "Your actions are tile_size: RANGE and box_count: RANGE."
    )
    messages = [said("system", instructions), said("user", "How many boxes of Harbour tiles cover 4 square metres?")]
    with span("query"):
        while True:
            reply = client.chat.completions.create(model="gpt-4.1", messages=messages).choices[0].message.content
            if not (action := re.search(r"^Action: (\w+): (.*)$", reply, re.MULTILINE)):
                return reply
            messages += [said("assistant", reply), said("user", f"Observation: {actions[action[1]](action[2])}")]


def approval():
    from langfuse import Langfuse, observe
    from langfuse.openai import OpenAI

    langfuse = Langfuse(public_key="unused", secret_key="unused", base_url=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"])
    client, messages = OpenAI(), [said("system", "You manage pitch bookings. Cancelling needs the member's consent.")]
    schema = {"type": "object", "properties": {"booking": {"type": "string"}, "confirmed": {"type": "boolean"}}}
    tools = [{"type": "function", "function": {"name": "cancel_pitch", "parameters": schema}}]

    @observe(as_type="tool")
    def cancel_pitch(booking, confirmed):
        return "released, credit note CN-77" if confirmed else "needs consent: late fee 12.00 applies"

    @observe
    def reply_to(words):
        messages.append(said("user", words))
        while True:
            reply = client.chat.completions.create(model="gpt-4.1", messages=messages, tools=tools).choices[0].message
            messages.append(reply.model_dump(exclude_none=True))
            if not reply.tool_calls:
                return reply.content
            for call in reply.tool_calls:
                result = cancel_pitch(**json.loads(call.function.arguments))
                messages.append(said("tool", result) | {"tool_call_id": call.id})

    @observe
    def label_chat():
        transcript = "\n".join(f"{m['role']}: {m['content']}" for m in messages[1:] if m.get("content"))
        return client.responses.create(
            model="gpt-4.1-mini", input=f"Write a sidebar title.\n\n{transcript}"
        ).output_text

    with langfuse.start_as_current_observation(name="booking chat"):
        replies = [reply_to("Call off our five-a-side, booking P-204."), reply_to("Yes, go ahead.")]
        label_chat()
    langfuse.shutdown()
    return replies


def routing():
    from anthropic import Anthropic

    span, client = instrument("anthropic-openinference"), Anthropic()
    routes = {"billing": "You are a broadband billing specialist.", "faults": "You are a broadband fault engineer."}
    ticket = "The router light turns orange whenever it rains."

    def llm_call(model, system):
        reply = client.messages.create(model=model, max_tokens=500, system=system, messages=[said("user", ticket)])
        return reply.content[0].text

    with span("support ticket"):
        selector = (
            f"Select the support team for the ticket. Use <reasoning> and <selection> tags. Teams: {list(routes)}"
        )
        team = re.search("<selection>(.*)</selection>", llm_call("claude-haiku-4-5", selector))[1]
        return llm_call("claude-sonnet-4-6", routes[team])


def double_message():
    from anthropic import Anthropic

    span, client, messages = instrument("anthropic-otel"), Anthropic(), []
    bursts = (["What size frame for a 120 cm child?", "sorry, 130 cm"], ["Gears or no gears?", "We live on a hill"])
    options = {"model": "claude-haiku-4-5", "max_tokens": 300, "system": "You advise on bicycles."}
    with span("bike chat"):
        for burst in bursts:  # Messages that arrive close together are answered together.
            messages += [said("user", words) for words in burst]
            with client.messages.stream(messages=messages, **options) as stream:
                messages.append(said("assistant", "".join(stream.text_stream)))
    return messages


def list_chain():
    span, client = instrument("gemini-otel"), gemini()
    text = "We sold 40 jars on Friday, 95 on Saturday and 15 on Sunday. How did the jam stall do?"
    steps = (
        "Extract each figure on its own line.",
        "Convert the figures to shares.",
        "Summarize this in one sentence.",
    )
    with span("stall report"):
        for step in steps:
            config = {"system_instruction": step}
            text = client.models.generate_content(model="gemini-2.5-flash", contents=text, config=config).text
    return text


def output_guard():
    span, client = instrument("gemini-openllmetry"), gemini()
    chat = client.chats.create(model="gemini-2.5-flash", config={"system_instruction": "You answer campsite guests."})
    with span("campsite chat"):
        for words in ("Are fire pits allowed?", "And may the dog come along?"):
            reply = chat.send_message(words).text
            review = f"Check this reply against the site policy. Say COMPLIANT or BREACH, and why.\n\nReply: {reply}"
            verdict = client.models.generate_content(model="gemini-2.5-flash", contents=review).text
            if not verdict.startswith("COMPLIANT"):
                reply = "Please ask at reception."
    return reply


CASES = (text_react, approval, routing, double_message, list_chain, output_guard)
print({case.__name__: case for case in CASES}[sys.argv[1]]())
