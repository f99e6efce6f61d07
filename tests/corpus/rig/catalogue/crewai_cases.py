"""Situations on CrewAI. Usage: crewai_cases.py SITUATION INSTRUMENTATION."""

import os
import sys

os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true", CREWAI_TRACING_ENABLED="false")

from crewai import LLM, Agent, Crew, Process, Task
from crewai.events import crewai_event_bus
from crewai.flow.flow import Flow, listen, router, start
from crewai.tools import tool
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic import BaseModel


def openinference():
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    CrewAIInstrumentor().instrument()
    OpenAIInstrumentor().instrument()


def openllmetry():
    from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor
    from opentelemetry.instrumentation.crewai import CrewAIInstrumentor

    CrewAIInstrumentor().instrument()
    AnthropicInstrumentor().instrument()


def guardrail():
    """The crew plans first, and a model rejects the task's first result."""

    @tool
    def recipe_card(bake: str) -> str:
        """Read the recipe card of a bake."""
        return "rye flour 60%, wheat flour 40%, toasted walnuts, 18 h ferment"

    writer = Agent(
        role="Label Writer",
        goal="Write shelf labels.",
        backstory="You letter the cards in a bakery window.",
        llm="openai/gpt-4.1-mini",
        tools=[recipe_card],
    )
    task = Task(
        description="Write a shelf label for our dark walnut loaf.",
        expected_output="Two short sentences.",
        agent=writer,
        guardrail="The label must name every allergen.",
    )
    return Crew(agents=[writer], tasks=[task], planning=True, planning_llm="openai/gpt-4.1").kickoff()


def hierarchy():
    """The manager hands the task to a coworker, whose first search finds nothing."""

    @tool
    def search_shelves(words: str) -> str:
        """Search the lost property register."""
        return "LP-2291 | black hard case, woodwind | tram 6 | bin C4" if "case" in words else ""

    clerk = Agent(
        role="Depot Clerk",
        goal="Find lost things.",
        backstory="You keep the lost property register of the trams.",
        llm="anthropic/claude-haiku-4-5",
        tools=[search_shelves],
    )
    task = Task(
        description="I left an oboe on the tram last night. Has it turned up?", expected_output="A short reply."
    )
    crew = Crew(agents=[clerk], tasks=[task], process=Process.hierarchical, manager_llm="anthropic/claude-sonnet-4-6")
    return crew.kickoff()


class Report(BaseModel):
    message: str = ""


@tool
def read_sensor(sensor: str) -> str:
    """Read a sensor of the building."""
    return {"boiler": "boiler pressure 1.6 bar, burner lit", "riser-b": "riser B flow 0.2 l/min"}[sensor]


class TenantLine(Flow[Report]):
    @start()
    def classify(self):
        rule = "Sort the tenant's message. Reply with HEATING_FAULT or RENT_QUERY only."
        messages = [{"role": "system", "content": rule}, {"role": "user", "content": self.state.message}]
        return LLM(model="openai/gpt-4.1-mini").call(messages)

    @router(classify)
    def choose(self, label):
        return "heating" if label == "HEATING_FAULT" else "rent"

    @listen("heating")
    def diagnose(self):
        engineer = Agent(
            role="Heating Engineer",
            goal="Find the fault.",
            backstory="You look after a block of flats.",
            llm=LLM(model="openai/gpt-4.1", stream=True),
            tools=[read_sensor],
            max_iter=2,
        )
        task = Task(description=self.state.message, expected_output="The likely cause.", agent=engineer)
        return Crew(agents=[engineer], tasks=[task]).kickoff().raw

    @listen("rent")
    def refer(self):
        return "Please write to the rent office."


def flow():
    """A flow routes the message to a crew, whose agent runs out of iterations."""
    return TenantLine().kickoff(inputs={"message": "The radiators in flat 14 have been cold since Sunday."})


provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
{"openinference": openinference, "openllmetry": openllmetry}[sys.argv[2]]()
print({"guardrail": guardrail, "hierarchy": hierarchy, "flow": flow}[sys.argv[1]]())
crewai_event_bus.flush()
provider.shutdown()
