"""LlamaIndex's agents and engines: llama_index_cases.py CASE openinference|openllmetry|mlflow"""

import asyncio
import contextlib
import io
import os
import sys

from llama_index.core import Document, SummaryIndex
from llama_index.core.agent.workflow import AgentWorkflow, CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.memory import FactExtractionMemoryBlock, Memory
from llama_index.core.query_engine import RouterQueryEngine
from llama_index.core.selectors import LLMSingleSelector
from llama_index.core.tools import QueryEngineTool
from llama_index.llms.anthropic import Anthropic
from llama_index.llms.openai import OpenAI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

STREAM_USAGE = {"stream_options": {"include_usage": True}}


def instrument():
    name = sys.argv[2]
    if name == "mlflow":
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces"
        os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
        import mlflow

        mlflow.llama_index.autolog()
        return
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), schedule_delay_millis=50))
    trace.set_tracer_provider(provider)
    if name == "openllmetry":
        from opentelemetry.instrumentation.llamaindex import LlamaIndexInstrumentor
        from opentelemetry.instrumentation.openai import OpenAIInstrumentor

        OpenAIInstrumentor().instrument()
    else:
        from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
    LlamaIndexInstrumentor().instrument(tracer_provider=provider)


async def route():
    llm = OpenAI("gpt-4.1-mini")
    shelves = {
        "Prices of pitches and cabins": "Tent pitch: 14 a night. Cabin: 55 a night.",
        "Rules of the campsite": "Fires: raised pits only, extinguished by 22:30.",
    }
    tools = [
        QueryEngineTool.from_defaults(SummaryIndex([Document(text=text)]).as_query_engine(llm), description=topic)
        for topic, text in shelves.items()
    ]
    engine = RouterQueryEngine(LLMSingleSelector.from_defaults(llm), tools, llm=llm)
    instrument()
    return await engine.aquery("May we light a campfire by our tent?")


async def code():
    def roll_coverage(paper: str) -> float:
        """Get the square metres that one roll of a wallpaper covers."""
        return 5.2

    names = {"roll_coverage": roll_coverage}

    def execute(code: str) -> str:
        """Run Python, and return what it printed."""
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        return printed.getvalue()

    instrument()
    llm = OpenAI("gpt-4.1", additional_kwargs=STREAM_USAGE)
    agent = CodeActAgent(execute, name="decorator", tools=[roll_coverage], llm=llm)
    return await agent.run("How many rolls of the fern paper for 38 square metres of wall?")


async def limit():
    def read_gauge(station: str) -> str:
        """Read a river gauge."""
        return {"weir": "1.82 m and climbing", "ford": "0.95 m and level"}[station]

    instrument()
    agent = ReActAgent(name="river_watch", tools=[read_gauge], llm=OpenAI("gpt-4.1-mini"), streaming=False)
    return await agent.run(
        "Is the whole river fit for canoes today?", max_iterations=3, early_stopping_method="generate"
    )


async def remember():
    instrument()
    facts = FactExtractionMemoryBlock(llm=OpenAI("gpt-4.1-mini"))
    memory = Memory.from_defaults("knitting-4", token_limit=120, token_flush_size=20, memory_blocks=[facts])
    memory.chat_history_token_ratio = 0.5
    llm = Anthropic("claude-haiku-4-5")
    agent = FunctionAgent(name="yarn_adviser", system_prompt="You advise knitters.", llm=llm, streaming=False)
    turns = [
        "Sheep wool gives me a rash, so what can I knit a winter scarf from?",
        "Which needles suit that for a loose, drapey fabric?",
        "How many balls should I buy?",
    ]
    with trace.get_tracer("app").start_as_current_span("yarn_chat"):
        return [str(await agent.run(words, memory=memory)) for words in turns]


async def hand_off():
    def reserve_court(hour: int) -> str:
        """Reserve a squash court."""
        return "court 2 held, ref SQ-4471"

    instrument()
    llm = OpenAI("gpt-4.1-mini")
    shared = {"llm": llm, "streaming": False}
    foyer = FunctionAgent(name="foyer", description="Greets.", system_prompt="You greet club members.", **shared)
    courts = FunctionAgent(
        name="courts", description="Books courts.", system_prompt="You book courts.", tools=[reserve_court], **shared
    )
    return await AgentWorkflow([foyer, courts], root_agent="foyer").run("Get me a squash court at seven this evening.")


CASES = {case.__name__: case for case in (route, code, limit, remember, hand_off)}
print(asyncio.run(CASES[sys.argv[1]]()))
