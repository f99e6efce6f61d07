"""Semantic Kernel with its built-in diagnostics, with sub-agents as plugins. Model messages go through `logging`."""

import asyncio
import logging
import os

os.environ["SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"] = "true"

import scenario
from opentelemetry._logs import set_logger_provider
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.sdk._logs import LoggerProvider, LoggingHandler
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.functions import KernelPlugin, kernel_function

scenario.tracer_provider()
logs = LoggerProvider()
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
set_logger_provider(logs)
logging.getLogger("semantic_kernel").addHandler(LoggingHandler())
logging.getLogger("semantic_kernel").setLevel(logging.INFO)


def agent(name, plugins):
    service = OpenAIChatCompletion(ai_model_id=scenario.MODEL)
    return ChatCompletionAgent(service=service, name=name, instructions=scenario.INSTRUCTIONS[name], plugins=plugins)


def plugin(*functions):
    return KernelPlugin(name="travel", functions=[kernel_function(function) for function in functions])


researcher = agent("researcher", [plugin(scenario.get_weather, scenario.search_sights)])
booker = agent("booker", [plugin(scenario.book_hotel)])
print(asyncio.run(agent("orchestrator", [researcher, booker]).get_response(scenario.TASK)))
