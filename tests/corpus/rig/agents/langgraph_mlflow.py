"""LangGraph with MLflow's autologging, exported over OTLP."""

import langgraph_team
from mlflow_otlp import mlflow

mlflow.langchain.autolog()
print(langgraph_team.run())
