// After the Vercel AI SDK's guides to workflows and subagents. Usage: samples_vercel.mjs route|subagents.
// `route` is for ai 6 and `subagents` for ai 7. Run a copy of this file from a project that has the packages installed.

import { createAnthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import * as ai from "ai";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";

const provider = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "vercel-samples" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
provider.register();
if (ai.registerTelemetry) {
  const { OpenTelemetry } = await import("@ai-sdk/otel");
  ai.registerTelemetry(new OpenTelemetry());
}
const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });

// A classification picks the model and the instructions.
async function route() {
  const query = "The cinema charged my card twice for one ticket.";
  await trace.getTracer("box-office").startActiveSpan("handleCustomerQuery", async (span) => {
    const { object } = await ai.generateObject({
      model: openai("gpt-4.1-mini"),
      schema: z.object({ reasoning: z.string(), type: z.enum(["general", "refund"]), hard: z.boolean() }),
      prompt: `Classify this customer query:\n${query}\n\nDetermine its type and whether it is hard.`,
      experimental_telemetry: { isEnabled: true },
    });
    const reply = ai.streamText({
      model: object.hard ? anthropic("claude-sonnet-4-6") : openai("gpt-4.1-mini"),
      system: { general: "You answer questions about films.", refund: "You handle cinema refunds." }[object.type],
      prompt: query,
      experimental_telemetry: { isEnabled: true },
    });
    console.log(await reply.text);
    span.end();
  });
}

// One subagent runs twice at the same time.
async function subagents() {
  const gauges = { Otter: "stage 0.42 m, dropping", Wend: "stage 1.15 m, level" };
  const scout = new ai.ToolLoopAgent({
    model: openai.chat("gpt-4.1-mini"),
    instructions: "You judge one river.",
    tools: {
      read_gauge: ai.tool({
        description: "Read a river's gauge.",
        inputSchema: z.object({ river: z.string() }),
        execute: ({ river }) => gauges[river],
      }),
    },
    telemetry: { functionId: "river-scout" },
  });
  const leader = new ai.ToolLoopAgent({
    model: anthropic("claude-sonnet-4-6"),
    instructions: "You plan canoe outings.",
    tools: {
      scout_river: ai.tool({
        description: "Have a river judged.",
        inputSchema: z.object({ task: z.string() }),
        execute: async ({ task }, { abortSignal }) => (await scout.generate({ prompt: task, abortSignal })).text,
      }),
    },
    telemetry: { functionId: "trip-leader" },
  });
  console.log(await (await leader.stream({ prompt: "Otter or Wend for the club paddle on Sunday?" })).text);
}

await { route, subagents }[process.argv[2]]();
await sleep(300); // A stream's outer span ends after its text has been read.
await provider.shutdown();
