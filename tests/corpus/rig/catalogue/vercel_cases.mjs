// Situations on the Vercel AI SDK with its own telemetry. Usage: vercel_cases.mjs SITUATION.
// `reject` is for ai 6 and the others for ai 7. Run a copy of this file from a project that has the packages installed.

import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { openai } from "@ai-sdk/openai";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import * as ai from "ai";
import { z } from "zod";

const provider = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "vercel-cases" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
provider.register();
if (ai.registerTelemetry) {
  const { OpenTelemetry } = await import("@ai-sdk/otel");
  ai.registerTelemetry(new OpenTelemetry());
}

const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });
const google = createGoogleGenerativeAI({ baseURL: `${process.env.GOOGLE_GEMINI_BASE_URL}/v1beta`, apiKey: "unused" });
const tool = (description, shape, execute) => ai.tool({ description, inputSchema: z.object(shape), execute });

// Three turns. Earlier tool calls are pruned from the history, and only its last three messages are sent.
async function trim() {
  const stock = { chain: "9-speed chain: 4 on the shelf, 21 EUR", cassette: "11-34 cassette: back order, due 12 March" };
  const tools = { parts_stock: tool("Look up a part.", { part: z.string() }, ({ part }) => stock[part]) };
  const history = [];
  await trace.getTracer("workshop").startActiveSpan("counter chat", async (span) => {
    for (const content of ["My chain keeps skipping on hills.", "Do I need a new cassette too?", "Can I keep riding until then?"]) {
      history.push({ role: "user", content });
      const result = ai.streamText({
        model: anthropic("claude-sonnet-4-6"),
        instructions: "You work in a bicycle workshop.",
        messages: ai.pruneMessages({ messages: history, toolCalls: "all", emptyMessages: "remove" }).slice(-3),
        tools,
        stopWhen: ai.stepCountIs(4),
        telemetry: { functionId: "mechanic" },
      });
      console.log(await result.text);
      history.push(...(await result.responseMessages));
    }
    span.end();
  });
}

// The first call fails the tool's schema. The reply is an object.
async function reject() {
  const shape = { grams: z.number(), zone: z.enum(["home", "europe", "world"]) };
  const { output } = await ai.generateText({
    model: google("gemini-2.5-flash"),
    system: "You quote postage.",
    prompt: "What does it cost to post a 1.2 kg jigsaw to Norway?",
    tools: { postage_rate: tool("Get a rate.", shape, () => ({ tariff: "EU-S2", cents: 1490, days: 5 })) },
    output: ai.Output.object({ schema: z.object({ price: z.string(), advice: z.string() }) }),
    stopWhen: ai.stepCountIs(5),
    experimental_telemetry: { isEnabled: true, functionId: "postage-quote" },
  });
  console.log(output);
}

// A tool asks a smaller model, and the loop reaches its step limit before the agent has answered.
async function limit() {
  async function digest({ night }) {
    const { text } = await ai.generateText({
      model: openai("gpt-4.1-mini"),
      instructions: "Condense the dome log to one line.",
      prompt: `${night} 22:04 RH=91 | 22:05 shutter=CLOSE | 03:40 RH=78 | 03:41 shutter=OPEN`,
      telemetry: { functionId: "log-digest" },
    });
    return text;
  }
  const agent = new ai.ToolLoopAgent({
    model: openai("gpt-4.1"),
    instructions: "You assist at an observatory.",
    tools: {
      digest_log: tool("Condense a night's log.", { night: z.string() }, digest),
      list_frames: tool("List the frames of a target.", { target: z.string() }, () => []),
    },
    stopWhen: ai.stepCountIs(2),
    telemetry: { functionId: "night-assistant" },
  });
  console.log((await agent.generate({ prompt: "Why did I get no comet pictures on Tuesday?" })).finishReason);
}

await { trim, reject, limit }[process.argv[2]]();
await provider.shutdown();
