"""Situations on Agno. Usage: agno_cases.py SITUATION INSTRUMENTATION."""

import asyncio
import os
import sys
from pathlib import Path

os.environ["AGNO_TELEMETRY"] = "false"

from agno.agent import Agent
from agno.compaction import Compaction
from agno.db.in_memory import InMemoryDb
from agno.db.sqlite import SqliteDb
from agno.models.anthropic import Claude
from agno.models.google import Gemini
from agno.models.openai import OpenAIChat, OpenAIResponses
from agno.team import Team
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def tracer_provider():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def openinference():
    from openinference.instrumentation.agno import AgnoInstrumentor

    tracer_provider()
    AgnoInstrumentor().instrument()


def openllmetry():
    from opentelemetry.instrumentation.agno import AgnoInstrumentor
    from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor

    tracer_provider()
    AgnoInstrumentor().instrument()
    AnthropicInstrumentor().instrument()


def openlit_init():
    import openlit

    prices = Path.home() / "prices.json"  # Without a file, OpenLIT downloads its price table.
    prices.write_text("{}", "ascii")
    endpoint = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
    openlit.init(application_name="agno-cases", otlp_endpoint=endpoint, pricing_json=str(prices), disable_metrics=True)


def compact():
    """After two turns the older one is folded into a summary."""

    def water_test(tank: str) -> str:
        """Get a tank's latest water test."""
        return "nitrite 0.8 mg/l, pH 7.1, 25 C"

    agent = Agent(
        name="Tank Adviser",
        model=OpenAIResponses(id="gpt-4.1"),
        instructions="You advise people who keep aquariums.",
        tools=[water_test],
        db=SqliteDb(db_file="agno.db"),
        session_id="tank-chat",
        add_history_to_context=True,
        compaction=Compaction(
            model=OpenAIResponses(id="gpt-4.1-mini"),
            compact_at_tokens=500,
            uncompacted_runs=1,
            token_counter=lambda messages, tools: 100 * len(messages),
            search_compacted_messages=False,
        ),
    )
    with trace.get_tracer("aquarium").start_as_current_span("chat"):
        for text in (
            "My tetras in the hallway tank are gasping at the surface.",
            "Should I stop feeding them for now?",
            "And when is it safe to add shrimp?",
        ):
            print(agent.run(text).content)


def memory():
    """The memory manager stores a fact about the user, which a later session is given."""
    agent = Agent(
        name="Route Picker",
        model=Gemini(id="gemini-2.5-flash"),
        instructions="You suggest walks.",
        db=InMemoryDb(),
        user_id="walker-52",
        update_memory_on_run=True,
    )
    visits = {
        "first": "My left knee hates steep descents. Any walk for Saturday?",
        "second": "Something longer for next month, please.",
    }

    async def talk():
        with trace.get_tracer("walks").start_as_current_span("visit"):
            for session, text in visits.items():
                print((await agent.arun(text, session_id=session)).content)

    asyncio.run(talk())


def route():
    """The team's leader hands the question to a member, who answers the user directly."""

    def zone_rules(street: str) -> str:
        """Get a street's parking rules."""
        return "zone R3, skip licence 42 EUR per week, lamps required"

    permits = Agent(
        id="permits",
        name="Permits",
        model=Claude(id="claude-sonnet-4-6"),
        instructions="You issue street permits.",
        tools=[zone_rules],
    )
    bins = Agent(id="bins", name="Bins", model=Claude(id="claude-sonnet-4-6"), instructions="You know the bin days.")
    team = Team(
        name="Town Hall",
        mode="route",
        model=Claude(id="claude-haiku-4-5"),
        members=[permits, bins],
        instructions="You run the town hall switchboard.",
    )
    print(team.run("May I put a skip outside my house on Quarry Lane?").content)


def panel():
    """Every member speaks in turn and hears the earlier ones, and the leader sums up."""

    def member(name, instructions):
        return Agent(name=name, model=OpenAIChat(id="gpt-4.1-mini"), instructions=instructions)

    team = Team(
        name="Festival Committee",
        mode="broadcast",
        model=OpenAIChat(id="gpt-4.1"),
        members=[member("Treasurer", "You guard the festival budget."), member("Steward", "You keep crowds safe.")],
        instructions="You chair the festival committee.",
        share_member_interactions=True,
    )
    print(team.run("Should we swap the fireworks for a lantern parade this year?").content)


{"openinference": openinference, "openllmetry": openllmetry, "openlit": openlit_init}[sys.argv[2]]()
{"compact": compact, "memory": memory, "route": route, "panel": panel}[sys.argv[1]]()
