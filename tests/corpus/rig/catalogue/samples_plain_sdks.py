"""After LangSmith's RAG tutorial and Anthropic's guide to web fetch. Usage: samples_plain_sdks.py retrieval|fetch"""

import os
import sys

from anthropic import Anthropic
from openai import OpenAI
from workflows_tracing import instrument, tracer_provider


def retrieval():
    os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel")
    from langsmith import Client, traceable
    from langsmith.wrappers import wrap_openai

    tracer_provider()
    client = Client(api_url=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"], api_key="unused", info={})
    openai = wrap_openai(OpenAI())

    @traceable(run_type="retriever")
    def search_manual(query):
        pages = {
            12: "E24: drain path obstructed, inspect sump filter.",
            31: "The pump cover lifts with a spoon handle.",
        }
        return [{"page_content": text, "type": "Document", "metadata": {"page": page}} for page, text in pages.items()]

    @traceable(client=client)
    def rag(question):
        pages = "\n".join(page["page_content"] for page in search_manual(question))
        system = f"Answer using only the manual below.\n\n{pages}"
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        return openai.chat.completions.create(model="gpt-4.1-mini", messages=messages).choices[0].message.content

    print(rag("The dishwasher is beeping and full of water, what now?"))
    client.flush()


def fetch():
    instrument("anthropic-openinference")
    reply = Anthropic().messages.create(
        model="claude-sonnet-4-6",
        max_tokens=600,
        system="You read notices for swimmers.",
        messages=[{"role": "user", "content": "Is the lido heated in March? See https://example.com/lido"}],
        tools=[{"type": "web_fetch_20250910", "name": "web_fetch", "max_uses": 2}],
    )
    print(reply.content[-1].text)


{case.__name__: case for case in (retrieval, fetch)}[sys.argv[1]]()
