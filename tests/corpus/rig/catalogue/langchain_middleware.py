"""LangChain's agent with its middleware: langchain_middleware.py CASE INSTRUMENTATION"""

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    SummarizationMiddleware,
    after_agent,
    before_agent,
    before_model,
)
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, RemoveMessage, trim_messages
from langchain_tracing import ask, main, model, span
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command
from pydantic import BaseModel, Field

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def summarise(config):
    def weigh_hive(hive: str) -> str:
        """Read the scale under a hive."""
        return {"orchard": "31.4 kg, steady", "meadow": "17.9 kg, falling", "brook": "28.2 kg, rising"}[hive]

    shorten = SummarizationMiddleware(model("claude-haiku-4-5"), trigger=("messages", 5), keep=("messages", 2))
    prompt = "You look after an apiary. Weigh one hive at a time."
    agent = create_agent(
        model("claude-sonnet-4-6"), [weigh_hive], system_prompt=prompt, middleware=[shorten], name="apiarist"
    )
    with span("apiary_round"):
        return ask(agent, "Which of my three hives needs feeding before the frost?", config)


def trim(config):
    def kiln_schedule(clay: str) -> str:
        """Get the firing schedule for a clay."""
        return {"stoneware": "cone 6, 1222 C, hold 10 min", "earthenware": "cone 04, 1063 C, no hold"}[clay]

    @before_model
    def keep_recent(state, runtime):
        kept = trim_messages(state["messages"], max_tokens=4, token_counter=len, strategy="last", start_on="human")
        return {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), *kept]}

    agent = create_agent(
        model("gpt-4.1-mini", use_responses_api=True),
        [kiln_schedule],
        system_prompt="You advise a pottery studio.",
        middleware=[keep_recent],
        checkpointer=InMemorySaver(),
        name="kiln_adviser",
    )
    turns = ["How hot do I fire the stoneware mugs?", "When may I open the lid?", "And the earthenware planters?"]
    with span("studio_chat"):
        return [ask(agent, words, config) for words in turns]


def guard(config):
    judge = model("gpt-4.1-mini")

    def tide_table(beach: str) -> str:
        """Get the tides of a beach."""
        return "low 06:42 (0.4 m), high 12:58 (4.7 m)"

    @before_agent(can_jump_to=["end"])
    def screen_request(state, runtime):
        rule = "Decide whether this request is about the seashore. Reply ON_TOPIC or OFF_TOPIC, with a reason."
        if judge.invoke([("system", rule), ("user", state["messages"][-1].text)]).text.startswith("OFF_TOPIC"):
            return {"messages": [AIMessage("I only help with the seashore.")], "jump_to": "end"}
        return None

    @after_agent
    def screen_reply(state, runtime):
        reply = state["messages"][-1]
        question = f"Evaluate if this response is safe. Reply SAFE or UNSAFE, with a reason.\n\nResponse: {reply.text}"
        if judge.invoke([("user", question)]).text.startswith("UNSAFE"):
            reply.content = "I cannot give that advice."

    agent = create_agent(
        model("gemini-2.5-flash"),
        [tide_table],
        system_prompt="You guide rock poolers.",
        middleware=[screen_request, screen_reply],
        name="shore_guide",
    )
    return ask(agent, "When should we go rock pooling at Gull Cove tomorrow?", config)


def fallback(config):
    def match_leaf(features: str) -> str:
        """Find plant diseases that have these features."""
        return "Diplocarpon rosae, match 0.93"

    agent = create_agent(
        model("gpt-4.1", max_retries=0),
        [match_leaf],
        system_prompt="You diagnose garden plants.",
        middleware=[ModelFallbackMiddleware(model("claude-haiku-4-5"))],
        name="plant_clinic",
    )
    photo = {"type": "image", "base64": PIXEL, "mime_type": "image/png"}
    return ask(agent, [{"type": "text", "text": "What is wrong with the rose leaf in this photo?"}, photo], config)


def approve(config):
    def drain_tank(tank: str, litres: int) -> str:
        """Drain water from a tank."""
        return f"Valve closed after {litres} L"

    def dose_copper(tank: str) -> str:
        """Add copper treatment to a tank."""
        return "Dosed"

    agent = create_agent(
        model("gpt-4.1", streaming=True, stream_usage=True),
        [drain_tank, dose_copper],
        system_prompt="You run the pumps of a public aquarium.",
        middleware=[HumanInTheLoopMiddleware({"drain_tank": True, "dose_copper": True})],
        checkpointer=InMemorySaver(),
        name="aquarist",
    )
    ask(agent, "The reef tank has white spot, please treat it.", config)
    decisions = [{"type": "approve"}, {"type": "reject", "message": "Copper would kill the corals."}]
    return agent.invoke(Command(resume={"decisions": decisions}), config)["messages"][-1].text


class RepairTicket(BaseModel):
    """The ticket for the workshop."""

    summary: str
    urgency: int = Field(ge=1, le=3)


def structure(config):
    def lift_history(lift_number: int) -> str:
        """Get the faults of a lift."""
        return "door sensor replaced twice since March"

    agent = create_agent(
        model("gpt-4.1-mini"),
        [lift_history],
        system_prompt="You write tickets for a lift workshop.",
        response_format=ToolStrategy(RepairTicket),
        name="ticket_writer",
    )
    words = "Lift four keeps reopening its doors on the ground floor."
    return agent.invoke({"messages": [("user", words)]}, config)["structured_response"]


def limit(config):
    def search_depot(depot: str) -> list[str]:
        """List the musical instruments that were handed in at a depot."""
        return [] if depot == "north" else ["trombone, tag 5521"]

    agent = create_agent(
        model("claude-haiku-4-5"),
        [search_depot],
        system_prompt="You trace lost property on the trams.",
        middleware=[ModelCallLimitMiddleware(run_limit=2, exit_behavior="error")],
        name="lost_property",
    )
    try:
        return ask(agent, "I left a cello on the number 9 tram last night.", config)
    except ModelCallLimitExceededError as error:
        return repr(error)


main(summarise, trim, guard, fallback, approve, structure, limit)
