// Small applications on the Vercel AI SDK with its own telemetry. Usage: harbour_vercel.mjs CASE.
// `cinema` is for ai 7 and `podcast` for ai 6. Run a copy of this file from a project that has the packages installed.

import { createAnthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import * as ai from "ai";
import { z } from "zod";

const provider = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": process.argv[2] }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
provider.register();
if (ai.registerTelemetry) {
  const { OpenTelemetry } = await import("@ai-sdk/otel");
  ai.registerTelemetry(new OpenTelemetry());
}

const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });
const tool = (description, shape, execute) => ai.tool({ description, inputSchema: z.object(shape), execute });
const request = (name, work) =>
  trace.getTracer("app").startActiveSpan(name, (span) => work().finally(() => span.end()));

// A small model chooses the desk, whose first call fails the tool's schema.
async function cinema() {
  const prompt = "Can you move booking C-2284 to the late showing tonight?";
  const desks = { tickets: "You change cinema tickets.", hire: "You arrange private screenings." };
  await request("POST /api/message", async () => {
    const { output } = await ai.generateText({
      model: openai("gpt-4.1-mini"),
      instructions: "Classify the customer message.",
      prompt,
      output: ai.Output.object({ schema: z.object({ reasoning: z.string(), desk: z.enum(["tickets", "hire"]) }) }),
      telemetry: { functionId: "classify" },
    });
    const shape = { booking: z.string(), showing: z.enum(["17:30", "21:15"]) };
    const result = ai.streamText({
      model: anthropic("claude-sonnet-4-6"),
      instructions: desks[output.desk],
      prompt,
      tools: { exchange: tool("Move a booking.", shape, () => ({ seats: "H7-H8", screen: 2, surcharge: 0 })) },
      stopWhen: ai.stepCountIs(5),
      telemetry: { functionId: output.desk },
    });
    console.log(await result.text);
  });
}

// Each message is a request and a trace of its own. The first also gives the chat its title.
async function podcast() {
  const messages = [];
  const stats = { 40: { plays: 3120, finished: "71%" }, 41: { plays: 1875, finished: "44%" } };
  for (const content of ["How did episode 41 do in its first week?", "Is that worse than the one before?"]) {
    await request("POST /api/chat", async () => {
      if (messages.length === 0) {
        await ai.generateText({
          model: openai.chat("gpt-4.1-mini"),
          system: "Generate a short title from the first message of a conversation.",
          prompt: JSON.stringify({ role: "user", parts: [{ type: "text", text: content }] }),
          experimental_telemetry: { isEnabled: true },
        });
      }
      messages.push({ role: "user", content });
      const result = ai.streamText({
        model: openai("gpt-4.1"),
        system: "You explain listening figures to podcasters.",
        messages,
        tools: { episode_stats: tool("Get a first week's figures.", { episode: z.number() }, (a) => stats[a.episode]) },
        stopWhen: ai.stepCountIs(5),
        experimental_telemetry: { isEnabled: true, functionId: "stream-text" },
      });
      console.log(await result.text);
      messages.push(...(await result.response).messages);
    });
  }
}

await { cinema, podcast }[process.argv[2]]();
await new Promise((resolve) => setTimeout(resolve, 200)); // A stream's span ends after its text has been read.
await provider.shutdown();
