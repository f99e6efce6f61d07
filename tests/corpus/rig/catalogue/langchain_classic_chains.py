"""LangChain's classic chains: langchain_classic_chains.py CASE INSTRUMENTATION"""

from langchain_classic.chains import ConversationalRetrievalChain
from langchain_classic.memory import ConversationBufferMemory
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_tracing import main, model, span

RULES = {
    "shed": "Rule 7: no structure may exceed 2.4 m by 1.8 m.",
    "water": "Rule 12: butts must be lidded and fed from a gutter.",
}


class RuleBook(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(text, metadata={"topic": topic}) for topic, text in RULES.items() if topic in query][-1:]


def retrieve(config):
    memory = ConversationBufferMemory(memory_key="chat_history", return_messages=True)
    chain = ConversationalRetrievalChain.from_llm(model("gpt-4.1-mini"), RuleBook(), memory=memory)
    turns = ["How big a shed may I put on my allotment?", "Can I catch rain off it?"]
    with span("allotment_chat"):
        return [chain.invoke({"question": words}, config)["answer"] for words in turns]


main(retrieve)
