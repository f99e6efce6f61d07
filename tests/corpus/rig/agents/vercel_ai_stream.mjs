// Version 5 of the Vercel AI SDK, streaming, with its own telemetry.

import { openai } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";
import { MODEL, orchestrate, tracerProvider } from "./scenario.mjs";

const provider = await tracerProvider();

function define({ name, description, parameter, execute }) {
  const inputSchema = z.object({ [parameter]: z.string() });
  return [name, tool({ description, inputSchema, execute: (input) => execute(input[parameter]) })];
}

async function run({ name, instructions, tools, task }) {
  const result = streamText({
    model: openai.chat(MODEL),
    system: instructions,
    prompt: task,
    tools: Object.fromEntries(tools.map(define)),
    stopWhen: stepCountIs(5),
    experimental_telemetry: { isEnabled: true, functionId: name },
  });
  await result.consumeStream();
  return result.text;
}

console.log(await orchestrate(run));
await provider.shutdown();
