"""Strands' Graph and Swarm. Usage: workflows_strands.py graph|swarm native|latest"""

import os
import sys

from strands import Agent, tool
from strands.models.anthropic import AnthropicModel
from strands.models.openai import OpenAIModel
from strands.multiagent import GraphBuilder, Swarm
from strands.telemetry import StrandsTelemetry


def agent(model, name, instructions, **options):
    return Agent(model, name=name, system_prompt=instructions, callback_handler=None, **options)


def graph():
    @tool
    def meter_readings(site: str) -> str:
        """Read a site's electricity meter."""
        return "Oct 910 kWh; Nov 1,640 kWh; night share 58%"

    model, builder = AnthropicModel(model_id="claude-haiku-4-5", max_tokens=600), GraphBuilder()
    builder.add_node(agent(model, "collector", "You gather meter data.", tools=[meter_readings]), "collect")
    builder.add_node(agent(model, "analyst", "You explain changes in energy use."), "analyse")
    builder.add_node(agent(model, "summary_writer", "You write a short summary of the analysis."), "summarise")
    builder.add_edge("collect", "analyse")
    builder.add_edge("analyse", "summarise")
    builder.set_entry_point("collect")
    builder.set_max_node_executions(5)
    return builder.build()("Why did the village hall bill jump?").results["summarise"].result


def swarm():
    @tool
    def costume_stock(period: str) -> str:
        """List the costumes in store."""
        return "rail 8: doublets x5, ruffs x2"

    model = OpenAIModel(model_id="gpt-4.1")
    manager = agent(model, "stage_manager", "You take production requests.")
    wardrobe = agent(model, "wardrobe", "You look after costumes.", tools=[costume_stock])
    return Swarm([manager, wardrobe])("Can we dress five Tudor courtiers from stock?").results["wardrobe"].result


if sys.argv[2] == "latest":
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
StrandsTelemetry().setup_otlp_exporter()
print({"graph": graph, "swarm": swarm}[sys.argv[1]]())
