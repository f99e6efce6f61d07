"""A chat over a manual on LlamaIndex, traced by OpenInference. A follow-up is reworded before the search."""

from llama_index.core.chat_engine import CondensePlusContextChatEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai import OpenAI
from long_run_tracing import native
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

PAGES = {
    "E24": "Code E24: drain blocked. Inspect filter basket and hose for kinks.",
    "pump": "Pump cover: isolate mains, bail sump, lever white clip inward.",
}


class ManualRetriever(BaseRetriever):
    def _retrieve(self, query_bundle):
        found = [TextNode(text=text) for word, text in PAGES.items() if word in query_bundle.query_str]
        return [NodeWithScore(node=node, score=0.83) for node in found]


span = native("llama_index")
LlamaIndexInstrumentor().instrument()
engine = CondensePlusContextChatEngine.from_defaults(
    ManualRetriever(), llm=OpenAI("gpt-4.1-mini"), system_prompt="You support owners of our dishwashers."
)
with span("manual chat"):
    for words in ("My dishwasher stopped and is flashing E24.", "Both are clear. How do I get at that part?"):
        print(engine.chat(words))
