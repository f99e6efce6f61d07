"""LangGraph before 1.0, with its prebuilt create_react_agent, under an OpenLLMetry of the same age."""

import scenario
from langgraph.prebuilt import create_react_agent
from opentelemetry.instrumentation.langchain import LangchainInstrumentor

scenario.tracer_provider()
LangchainInstrumentor().instrument()


def run(name, tools, task):
    agent = create_react_agent(f"openai:{scenario.MODEL}", tools, name=name, prompt=scenario.INSTRUCTIONS[name])
    return agent.invoke({"messages": [("user", task)]})["messages"][-1].content


print(scenario.orchestrate(run))
