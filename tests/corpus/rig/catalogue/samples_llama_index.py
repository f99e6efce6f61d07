"""After LlamaIndex's examples. Usage: samples_llama_index.py summarising|inner_model INSTRUMENTATION"""

import asyncio
import sys

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.memory import ChatSummaryMemoryBuffer
from llama_index.llms.anthropic import Anthropic
from llama_index.llms.openai import OpenAI
from long_run_tracing import instrument

if sys.argv[2] == "openinference":
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

    span = instrument("native", "llama_index")
    LlamaIndexInstrumentor().instrument()
else:
    span = instrument(sys.argv[2], "llama_index")


async def summarising():
    memory = ChatSummaryMemoryBuffer.from_defaults(llm=OpenAI("gpt-4.1-mini"), token_limit=50, tokenizer_fn=str.split)
    engine = SimpleChatEngine.from_defaults(
        llm=Anthropic("claude-sonnet-4-6"), memory=memory, system_prompt="You advise on old clocks."
    )
    with span("clock chat"):
        for turn in (
            "My longcase clock stops after ten minutes since we moved house.",
            "The tick does sound uneven, like a limp.",
            "Should I oil it while the hood is off?",
        ):
            print(engine.chat(turn))


async def inner_model():
    async def translate_label(text: str) -> str:
        """Translate a care label into English."""
        return str(await OpenAI("gpt-4.1-mini").acomplete(f"Translate the garment label.\n\n{text}"))

    agent = FunctionAgent(
        name="launderette",
        llm=OpenAI("gpt-4.1"),
        system_prompt="You advise at a launderette.",
        tools=[translate_label],
        streaming=False,
    )
    print(await agent.run("My jumper says Ei rumpukuivausta, can it go in the dryer?"))


asyncio.run({case.__name__: case for case in (summarising, inner_model)}[sys.argv[1]]())
