"""The workflows of LangGraph's guides. Usage: workflows_langgraph.py CASE INSTRUMENTATION"""

import operator
from typing import Annotated, Literal, TypedDict

from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, RemoveMessage, SystemMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import create_retriever_tool
from langchain_tracing import ask, main, model, span
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send
from pydantic import BaseModel


def chain(config):
    llm = model("gemini-2.5-flash")

    class State(TypedDict):
        request: str
        draft: str
        notice: str
        spanish: str

    def write_draft(state):
        return {"draft": llm.invoke(f"Draft a notice for tenants about this: {state['request']}").text}

    def soften(state):
        return {"notice": llm.invoke(f"Make this notice friendlier: {state['draft']}").text}

    def translate(state):
        return {"spanish": llm.invoke(f"Translate the following text into Spanish: {state['notice']}").text}

    graph = StateGraph(State).add_node(write_draft).add_node(soften).add_node(translate)
    graph.add_edge(START, "write_draft").add_edge("soften", "translate")
    graph.add_conditional_edges("write_draft", lambda state: "translate" if "please" in state["draft"] else "soften")
    return graph.compile().invoke({"request": "The lift is off on Tuesday morning for a new cable."}, config)["spanish"]


def sections(config):
    llm = model("gpt-4.1-mini")

    class State(TypedDict):
        question: str
        views: Annotated[list, operator.add]
        verdict: str

    def view(instructions):
        return lambda state: {
            "views": [llm.invoke([SystemMessage(instructions), HumanMessage(state["question"])]).text]
        }

    def aggregator(state):
        return {"verdict": llm.invoke("Combine these assessments into one reply:\n" + "\n".join(state["views"])).text}

    graph = StateGraph(State).add_node(aggregator)
    for name in ("cost", "permits", "upkeep"):
        graph.add_node(name, view(f"You assess only the {name} of a building idea.")).add_edge(START, name)
    graph.add_edge(["cost", "permits", "upkeep"], "aggregator")
    return graph.compile().invoke({"question": "Should I put a sedum roof on my garage?"}, config)["verdict"]


def orchestrator(config):
    llm = model("gpt-4.1")

    class Section(BaseModel):
        name: str
        description: str

    class Sections(BaseModel):
        sections: list[Section]

    class State(TypedDict):
        topic: str
        sections: list
        written: Annotated[list, operator.add]
        handout: str

    def plan(state):
        messages = [SystemMessage("Generate a plan for the handout."), HumanMessage(f"The topic: {state['topic']}")]
        return {"sections": llm.with_structured_output(Sections).invoke(messages).sections}

    def worker(state):
        task = f"Here is the section name: {state['section'].name} and description: {state['section'].description}"
        return {"written": [llm.invoke([SystemMessage("Write one section, no preamble."), HumanMessage(task)]).text]}

    def synthesizer(state):
        instructions = SystemMessage("Summarize the sections as a handout of two sentences.")
        return {"handout": llm.invoke([instructions, HumanMessage("\n---\n".join(state["written"]))]).text}

    graph = StateGraph(State).add_node(plan).add_node(worker).add_node(synthesizer)
    graph.add_conditional_edges("plan", lambda state: [Send("worker", {"section": s}) for s in state["sections"]])
    graph.add_edge(START, "plan").add_edge("worker", "synthesizer")
    return graph.compile().invoke({"topic": "What should new canoeists know about weirs?"}, config)["handout"]


def graded_retrieval(config):
    llm = model("gpt-4.1-mini")

    class Manuals(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            if "bobbin" in query:
                return [Document("Loops underneath mean the upper thread has missed the tension discs.")]
            return [Document("The carrying case has a pocket for the foot pedal.")]

    class Grade(BaseModel):
        binary_score: Literal["yes", "no"]

    search = create_retriever_tool(Manuals(), "search_manuals", "Search the sewing machine manuals.")

    def query_or_respond(state):
        return {"messages": [llm.bind_tools([search]).invoke(state["messages"])]}

    def facts(state):
        return f"Question: {state['messages'][0].text}\nContext: {state['messages'][-1].text}"

    def grade_documents(state):
        prompt = f"You are a grader assessing the relevance of a retrieved document.\n{facts(state)}"
        grade = llm.with_structured_output(Grade).invoke(prompt)
        return "generate_answer" if grade.binary_score == "yes" else "rewrite_question"

    def rewrite_question(state):
        prompt = f"Formulate an improved question. Here is the initial one:\n{state['messages'][0].text}"
        return {"messages": [HumanMessage(llm.invoke(prompt).text)]}

    def generate_answer(state):
        return {"messages": [llm.invoke(f"Use the retrieved context to answer.\n{facts(state)}")]}

    graph = StateGraph(MessagesState).add_node(query_or_respond).add_node("retrieve", ToolNode([search]))
    graph.add_node(rewrite_question).add_node(generate_answer).add_edge(START, "query_or_respond")
    graph.add_conditional_edges("query_or_respond", tools_condition, {"tools": "retrieve", END: END})
    graph.add_conditional_edges("retrieve", grade_documents).add_edge("rewrite_question", "query_or_respond")
    return ask(graph.compile(), "My machine keeps making a bird nest, why?", config)


def running_summary(config):
    llm = model("claude-sonnet-4-6")

    class State(MessagesState):
        summary: str

    def conversation(state):
        earlier = f"\nSummary of conversation earlier: {state['summary']}" if state.get("summary") else ""
        return {"messages": [llm.invoke([SystemMessage(f"You coach stargazers.{earlier}"), *state["messages"]])]}

    def summarize_conversation(state):
        request = "Extend the summary with" if state.get("summary") else "Create a summary of"
        summary = llm.invoke([*state["messages"], HumanMessage(f"{request} the conversation above:")]).text
        return {"summary": summary, "messages": [RemoveMessage(id=one.id) for one in state["messages"][:-2]]}

    graph = StateGraph(State).add_node(conversation).add_node(summarize_conversation).add_edge(START, "conversation")
    graph.add_conditional_edges("conversation", lambda s: "summarize_conversation" if len(s["messages"]) > 3 else END)
    coach = graph.compile(checkpointer=InMemorySaver())
    turns = ("Can a 70 mm refractor show Saturn?", "Which eyepiece do I need?", "Is a balcony a good spot?")
    with span("stargazing chat"):
        return [ask(coach, turn, config) for turn in turns]


main(chain, sections, orchestrator, graded_retrieval, running_summary)
