"""LangGraph with Langfuse's callback handler."""

import os

import langgraph_team
from langfuse import Langfuse
from langfuse.langchain import CallbackHandler

langfuse = Langfuse(public_key="unused", secret_key="unused", base_url=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"])
print(langgraph_team.run({"callbacks": [CallbackHandler()]}))
langfuse.shutdown()
