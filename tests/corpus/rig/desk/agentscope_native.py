"""AgentScope, streamed, with its TracingMiddleware. The sub-agent is run by a function tool."""

import asyncio

import desk
from agentscope.agent import Agent
from agentscope.credential import OpenAICredential
from agentscope.message import UserMsg
from agentscope.middleware import TracingMiddleware
from agentscope.model import OpenAIChatModel
from agentscope.permission import PermissionBehavior, PermissionDecision
from agentscope.tool import FunctionTool, Toolkit

desk.tracer_provider()


def agent(name, *more):
    model = OpenAIChatModel(OpenAICredential(api_key="unused", base_url=f"{desk.URL}/v1"), desk.OPENAI)
    allowed = PermissionDecision(PermissionBehavior.ALLOW, "allowed")
    tools = [FunctionTool(function, permission=allowed) for function in (*desk.TOOLS[name], *more)]
    return Agent(name, desk.INSTRUCTIONS[name], model, Toolkit(tools), [TracingMiddleware()])


async def billing_specialist(task: str) -> str:
    """Ask billing a question."""
    return (await agent(desk.SUB).reply(UserMsg(desk.MAIN, task))).get_text_content()


async def main():
    speaker = agent(desk.MAIN, billing_specialist)
    with desk.root():
        for turn in desk.TURNS:
            print((await speaker.reply(UserMsg("user", turn))).get_text_content())


asyncio.run(main())
