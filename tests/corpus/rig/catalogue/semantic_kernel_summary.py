"""Semantic Kernel's summarising history reducer, with its built-in diagnostics. Messages go through `logging`."""

import asyncio
import logging
import os

os.environ["SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"] = "true"

from opentelemetry import trace
from opentelemetry._logs import set_logger_provider
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider, LoggingHandler
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from semantic_kernel.agents import ChatCompletionAgent, ChatHistoryAgentThread
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.contents import ChatHistorySummarizationReducer

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
logs = LoggerProvider()
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
set_logger_provider(logs)
logging.getLogger("semantic_kernel").addHandler(LoggingHandler())
logging.getLogger("semantic_kernel").setLevel(logging.INFO)


async def main():
    service = OpenAIChatCompletion(ai_model_id="gpt-4.1-mini")
    tutor = ChatCompletionAgent(service=service, name="knitting_tutor", instructions="You teach knitting.")
    thread = ChatHistoryAgentThread(ChatHistorySummarizationReducer(service=service, target_count=2, threshold_count=1))
    with trace.get_tracer("app").start_as_current_span("lesson"):
        for turn in ("Which needles go with aran wool?", "How many stitches for a scarf?", "How do I stop it curling?"):
            await thread.reduce()
            print(await tutor.get_response(turn, thread=thread))


asyncio.run(main())
