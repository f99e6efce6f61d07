"""LangGraph beyond the scenario: langgraph_cases.py rag|interrupt|chat openinference|openllmetry|langfuse|langsmith"""

import os
import sys
from typing import TypedDict

import scenario
import shop
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

MODEL = ChatOpenAI(model=scenario.MODEL)


class State(TypedDict):
    question: str
    context: str
    answer: str


def rag(config):
    retriever = InMemoryVectorStore.from_texts(shop.POLICIES, DeterministicFakeEmbedding(size=8)).as_retriever()
    prompt = ChatPromptTemplate([("system", "You are the librarian. Use only:\n{context}"), ("user", "{question}")])

    def tidy_question(state):
        return {"question": state["question"].strip()}

    def look_up(state):
        return {"context": "\n".join(document.page_content for document in retriever.invoke(state["question"]))}

    def write_answer(state):
        return {"answer": (prompt | MODEL | StrOutputParser()).invoke(state)}

    graph = StateGraph(State).add_sequence([tidy_question, look_up, write_answer]).add_edge(START, "tidy_question")
    return graph.compile().invoke({"question": shop.QUESTION}, config)["answer"]


def agent(name, tool, **options):
    prompt = f"You are the {name}."
    return create_agent(MODEL, [tool], name=name, system_prompt=prompt, checkpointer=InMemorySaver(), **options)


def interrupt(config):
    clerk = agent("clerk", shop.issue_refund, middleware=[HumanInTheLoopMiddleware({"issue_refund": True})])
    clerk.invoke({"messages": [("user", shop.REFUND)]}, config)
    return clerk.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)["messages"][-1].text


def chat(config):
    companion = agent("companion", shop.find_order)
    return [companion.invoke({"messages": [("user", words)]}, config)["messages"][-1].text for words in shop.CHAT]


def instrument(name):
    """Turn one instrumentation on, and return the callbacks that it needs."""
    if name == "langfuse":
        from langfuse import Langfuse
        from langfuse.langchain import CallbackHandler

        Langfuse(public_key="unused", secret_key="unused", base_url=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"])
        return [CallbackHandler()]
    scenario.tracer_provider()
    if name == "langsmith":
        os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel")
    elif name == "openllmetry":
        from opentelemetry.instrumentation.langchain import LangchainInstrumentor

        LangchainInstrumentor().instrument()
    else:
        from openinference.instrumentation.langchain import LangChainInstrumentor

        LangChainInstrumentor().instrument()
    return []


case = {"rag": rag, "interrupt": interrupt, "chat": chat}[sys.argv[1]]
print(case({"callbacks": instrument(sys.argv[2]), "configurable": {"thread_id": "thread-7"}}))
wait_for_all_tracers()
