"""A housing association's tenant line on Haystack, with a retriever as a tool and a second model in reserve."""

import os

os.environ.update(HAYSTACK_TELEMETRY_ENABLED="False", HAYSTACK_CONTENT_TRACING_ENABLED="true")

from haystack import Document, tracing
from haystack.components.agents import Agent
from haystack.components.generators.chat import FallbackChatGenerator, OpenAIChatGenerator
from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
from haystack.dataclasses import ChatMessage
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack.tools import ComponentTool
from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer
from workflows_tracing import tracer_provider

HANDBOOK = (
    "Section 4.2: extractor fans are the landlord's repair, within 20 working days.",
    "Section 4.7: tenants replace light bulbs and plugs.",
    "Section 9.1: pets need written consent.",
)


def as_text(documents):
    return "\n".join(one.content for one in documents)


tracer = tracer_provider().get_tracer("haystack")
tracing.enable_tracing(OpenTelemetryTracer(tracer))
store = InMemoryDocumentStore()
store.write_documents([Document(content=text) for text in HANDBOOK])
search = ComponentTool(
    InMemoryBM25Retriever(store, top_k=1),
    name="tenant_handbook",
    description="Search the tenants' handbook.",
    outputs_to_string={"source": "documents", "handler": as_text},
)
models = [OpenAIChatGenerator(model=name, max_retries=0) for name in ("gpt-4.1", "gpt-4.1-mini")]
agent = Agent(chat_generator=FallbackChatGenerator(models), system_prompt="You advise tenants.", tools=[search])
messages = []
with tracer.start_as_current_span("tenant chat"):
    for words in ("The bathroom fan has packed up. Is that down to me?", "Anything I should do while I wait?"):
        messages = agent.run(messages=[*messages, ChatMessage.from_user(words)])["messages"]
        messages = [one for one in messages if not one.is_from("system")]
