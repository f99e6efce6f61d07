"""A LlamaIndex query engine under OpenInference. Building the index is traced too."""

import scenario
import shop
from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.llms.openai import OpenAI
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

LlamaIndexInstrumentor().instrument(tracer_provider=scenario.tracer_provider())

documents = [Document(text=policy) for policy in shop.POLICIES]
index = VectorStoreIndex.from_documents(documents, embed_model=MockEmbedding(embed_dim=8))
print(index.as_query_engine(OpenAI(scenario.MODEL, system_prompt="You are the librarian.")).query(shop.QUESTION))
