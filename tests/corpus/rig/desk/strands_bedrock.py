"""Strands Agents on Bedrock ConverseStream with its built-in telemetry. Strands itself retries the throttled call."""

import desk
from botocore.config import Config
from strands import Agent, tool
from strands.models import BedrockModel
from strands.telemetry import StrandsTelemetry

StrandsTelemetry().setup_otlp_exporter()


def agent(name, *more):
    model = BedrockModel(
        model_id=desk.BEDROCK, endpoint_url=desk.URL, boto_client_config=Config(retries={"total_max_attempts": 1})
    )
    tools = [*map(tool, desk.TOOLS[name]), *more]
    return Agent(model, name=name, system_prompt=desk.INSTRUCTIONS[name], tools=tools, callback_handler=None)


@tool
def billing_specialist(task: str) -> str:
    """Ask billing a question."""
    return str(agent(desk.SUB)(task))


with desk.root():
    main = agent(desk.MAIN, billing_specialist)
    for turn in desk.TURNS:
        print(main(turn))
