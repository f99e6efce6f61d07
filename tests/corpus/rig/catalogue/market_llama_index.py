"""An intake agent hands over to one that queries a lease. Usage: market_llama_index.py"""

import asyncio

from llama_index.core import Document, SummaryIndex
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.tools import QueryEngineTool
from llama_index.llms.openai import OpenAI
from long_run_tracing import native
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

CLAUSE = "Clause 17: signage visible from the street requires prior written consent, not unreasonably withheld."


async def main():
    engine = SummaryIndex([Document(text=CLAUSE)]).as_query_engine(OpenAI("gpt-4.1-mini"))
    lease = QueryEngineTool.from_defaults(engine, name="query_lease", description="Answers from the unit's lease.")
    native("llama_index")
    LlamaIndexInstrumentor().instrument()
    shared = {"llm": OpenAI("gpt-4.1"), "streaming": False}
    intake = FunctionAgent(name="intake", description="Greets.", system_prompt="You greet arcade traders.", **shared)
    leases = FunctionAgent(
        name="leases", description="Reads leases.", system_prompt="You explain shop leases.", tools=[lease], **shared
    )
    print(await AgentWorkflow([intake, leases], root_agent="intake").run("Can I hang a neon sign in my shop window?"))


asyncio.run(main())
