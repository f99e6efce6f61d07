"""The OpenAI Agents SDK with MLflow's autologging, exported over OTLP."""

import openai_agents_team
from agents import set_trace_processors
from mlflow_otlp import mlflow

set_trace_processors([])  # The SDK's own processor would post to OpenAI.
mlflow.openai.autolog()
print(openai_agents_team.run())
