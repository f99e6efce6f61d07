"""LangGraph with OpenTelemetry's own LangChain instrumentor."""

import langgraph_team
import scenario
from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor

LangChainInstrumentor().instrument(tracer_provider=scenario.tracer_provider())
print(langgraph_team.run())
