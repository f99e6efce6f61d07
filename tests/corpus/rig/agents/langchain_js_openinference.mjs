// LangChain.js's createAgent under OpenInference.

import { LangChainInstrumentation } from "@arizeai/openinference-instrumentation-langchain";
import * as callbacks from "@langchain/core/callbacks/manager";
import { ChatOpenAI } from "@langchain/openai";
import { createAgent, tool } from "langchain";
import { z } from "zod";
import { MODEL, orchestrate, tracerProvider } from "./scenario.mjs";

const provider = await tracerProvider();
new LangChainInstrumentation().manuallyInstrument(callbacks);

function define({ name, description, parameter, execute }) {
  const schema = z.object({ [parameter]: z.string() });
  return tool((input) => execute(input[parameter]), { name, description, schema });
}

async function run({ name, instructions, tools, task }) {
  const model = new ChatOpenAI({ model: MODEL });
  const agent = createAgent({ name, model, systemPrompt: instructions, tools: tools.map(define) });
  const { messages } = await agent.invoke({ messages: [{ role: "user", content: task }] });
  return messages.at(-1).text;
}

console.log(await orchestrate(run));
await provider.shutdown();
