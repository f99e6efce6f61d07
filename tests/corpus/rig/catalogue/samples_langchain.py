"""After the guides of LangChain and LangGraph. Usage: samples_langchain.py rejected|network INSTRUMENTATION"""

from typing import Literal

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_tracing import ask, main, model
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command


def rejected(config):
    def book_court(sport: Literal["squash", "badminton"], hour: int) -> str:
        """Book a court for today."""
        return "court 3 held, door code 5512"

    agent = create_agent(model("claude-haiku-4-5"), [book_court], system_prompt="You book courts.", name="bookings")
    return ask(agent, "Get me a squash court at seven tonight.", config)


def network(config):
    """The tutorial on multi-agent collaboration: peers share one list of messages, and hear each other as the user."""

    def room_size(room: str) -> str:
        """Read a room's measurements."""
        return "perimeter 15.8 m, height 2.4 m"

    def node(name, peer, instructions, tools):
        prompt = f"{instructions} Prefix your reply with FINAL ANSWER when the team is done."
        agent = create_agent(model("gpt-4.1"), tools, system_prompt=prompt, name=name)

        def run(state):
            *earlier, last = agent.invoke(state)["messages"]
            update = {"messages": [*earlier, HumanMessage(last.text, name=name)]}
            return Command(update=update, goto=END if "FINAL ANSWER" in last.text else peer)

        return run

    graph = StateGraph(MessagesState)
    graph.add_node("measurer", node("measurer", "decorator", "You measure rooms.", [room_size]))
    graph.add_node("decorator", node("decorator", "measurer", "You hang wallpaper.", []))
    graph.add_edge(START, "measurer")
    return ask(graph.compile(), "How many rolls of the fern paper for the back bedroom?", config)


main(rejected, network)
