"""Deep Agents' sub-agents and rubric: deepagents_cases.py CASE INSTRUMENTATION"""

from deepagents import create_deep_agent
from deepagents.middleware.rubric import RubricMiddleware
from langchain_tracing import ask, main, model, span


def parallel(config):
    def lock_status(canal: str) -> str:
        """Get the state of a canal's locks."""
        return {"Eastern Cut": "lock 14 shut until 3 May", "Mill Arm": "all 6 locks working"}[canal]

    scout = {
        "name": "canal-scout",
        "description": "Checks one canal.",
        "system_prompt": "You check one canal for stoppages.",
        "tools": [lock_status],
        "model": model("gpt-4.1-mini"),
    }
    agent = create_deep_agent(
        model("claude-sonnet-4-6"), system_prompt="You plan narrowboat trips.", subagents=[scout], name="navigator"
    )
    with span("trip_request"):
        return ask(agent, "Should we take the Eastern Cut or the Mill Arm this weekend?", config)


def reflect(config):
    agent = create_deep_agent(
        model("gpt-4.1"),
        system_prompt="You write museum labels.",
        middleware=[RubricMiddleware(model=model("gpt-4.1-mini"))],
        name="label_writer",
    )
    words = "Write a label for our brass sextant from 1820."
    state = {"messages": [("user", words)], "rubric": "The label says what the object was used for."}
    return agent.invoke(state, config)["messages"][-1].text


main(parallel, reflect)
