"""The back office on Microsoft Agent Framework, with its built-in telemetry. Usage: back_office_agent_framework.py"""

import asyncio

import back_office_story as story
from agent_framework import Agent, ContextProvider, Message, tool
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient
from long_run_tracing import instrument

span = instrument("native", "agent_framework")
enable_instrumentation(enable_sensitive_data=True)
small, large = OpenAIChatCompletionClient(model="gpt-4.1-mini"), OpenAIChatCompletionClient(model="gpt-4.1")


class Preferences(ContextProvider):
    async def before_run(self, *, agent, session, context, state):
        if "fact" in state:
            context.extend_instructions(self.source_id, state["fact"])

    async def after_run(self, *, agent, session, context, state):
        if (words := context.input_messages[-1].text) and "From today" in words:
            reply = await small.get_response([Message("system", [story.MEMORY]), Message("user", [words])])
            state["fact"] = reply.text


sorter = Agent(small, story.ROUTER, name="sorter", default_options={"response_format": story.Route})
proofreader = Agent(small, story.REVIEWER, name="proofreader")
tools = [story.search_terms, *story.READS, *(tool(one, approval_mode="always_require") for one in story.CHANGES)]
desks = {
    "billing": Agent(large, story.BILLING, name="billing", tools=tools, context_providers=[Preferences("preferences")]),
    "transport": Agent(large, story.TRANSPORT, name="transport"),
}


async def main():
    desk = desks[(await sorter.run(story.TURNS[0])).value.desk]
    chat = desk.create_session()
    for words in story.TURNS:
        reply = await desk.run(words, session=chat)
        while requests := reply.user_input_requests:
            decisions = [one.to_function_approval_response(story.allowed(one.function_call.name)) for one in requests]
            reply = await desk.run(Message("user", decisions), session=chat)
        while story.is_note(reply.text) and (verdict := (await proofreader.run(reply.text)).text).startswith("REVISE"):
            reply = await desk.run(story.feedback(verdict), session=chat)
        print(reply.text)


with span("invoice dispute"):
    asyncio.run(main())
