"""Haystack pipelines. Usage: workflows_haystack.py CASE native|openinference"""

import os
import sys

os.environ.update(HAYSTACK_TELEMETRY_ENABLED="False", HAYSTACK_CONTENT_TRACING_ENABLED="true")

from haystack import Document, Pipeline, tracing
from haystack.components.builders import ChatPromptBuilder
from haystack.components.converters import OutputAdapter
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
from haystack.components.routers import LLMMessagesRouter
from haystack.dataclasses import ChatMessage
from haystack.document_stores.in_memory import InMemoryDocumentStore
from workflows_tracing import tracer_provider


def prompt(template):
    return ChatPromptBuilder([ChatMessage.from_user(template)], required_variables="*")


def rewritten_query():
    store = InMemoryDocumentStore()
    texts = ("Mooring limit: 48 hours at visitor pontoons.", "Locks are closed after dusk.", "Pump-out tokens cost 18.")
    store.write_documents([Document(content=text) for text in texts])
    answer = "Answer from the documents.\n{% for d in documents %}{{ d.content }}\n{% endfor %}Question: {{ query }}"
    pipeline = Pipeline()
    pipeline.add_component("rephrase_prompt", prompt("Rewrite the question as search keywords.\nQuestion: {{ query }}"))
    pipeline.add_component("rephrase_llm", OpenAIChatGenerator(model="gpt-4.1-mini"))
    pipeline.add_component("to_text", OutputAdapter("{{ replies[0].text }}", str))
    pipeline.add_component("retriever", InMemoryBM25Retriever(store, top_k=1))
    pipeline.add_component("answer_prompt", prompt(answer))
    pipeline.add_component("llm", OpenAIChatGenerator(model="gpt-4.1"))
    pipeline.connect("rephrase_prompt.prompt", "rephrase_llm.messages")
    pipeline.connect("rephrase_llm.replies", "to_text.replies")
    pipeline.connect("to_text.output", "retriever.query")
    pipeline.connect("retriever.documents", "answer_prompt.documents")
    pipeline.connect("answer_prompt.prompt", "llm.messages")
    query = {"query": "How long can I leave my narrowboat tied up in town?"}
    return pipeline.run({"rephrase_prompt": query, "answer_prompt": query})


def moderated():
    router = LLMMessagesRouter(
        OpenAIChatGenerator(model="gpt-4.1-mini"),
        output_names=["refused", "allowed"],
        output_patterns=["OFF_TOPIC", "ON_TOPIC"],
        system_prompt="Classify whether the message is about aquariums. Reply ON_TOPIC or OFF_TOPIC.",
    )
    pipeline = Pipeline()
    pipeline.add_component("moderator", router)
    pipeline.add_component("llm", OpenAIChatGenerator(model="gpt-4.1"))
    pipeline.connect("moderator.allowed", "llm.messages")
    return pipeline.run({"moderator": {"messages": [ChatMessage.from_user("Can cherry shrimp live with a betta?")]}})


provider = tracer_provider()
if sys.argv[2] == "openinference":
    from openinference.instrumentation.haystack import HaystackInstrumentor

    HaystackInstrumentor().instrument(tracer_provider=provider)
else:
    from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer

    tracing.enable_tracing(OpenTelemetryTracer(provider.get_tracer("haystack")))
print({case.__name__: case for case in (rewritten_query, moderated)}[sys.argv[1]]()["llm"]["replies"][0].text)
