// Small applications on the Vercel AI SDK with its own telemetry. Usage: market_vercel.mjs CASE.
// `recall` and `uptime` are for ai 7, and `photos` for ai 6. Run a copy of this file from a project that has the packages.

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

// A small model screens the question, and the provider searches the web.
async function recall() {
  const prompt = "Has the Nimbus 3 pushchair been recalled? I am about to buy one used.";
  await request("POST /api/ask", async () => {
    const { output } = await ai.generateText({
      model: openai("gpt-4.1-mini"),
      instructions: "Decide whether the message is about consumer products and is safe to answer.",
      prompt,
      output: ai.Output.object({ schema: z.object({ allowed: z.boolean(), reason: z.string() }) }),
      telemetry: { functionId: "moderate" },
    });
    if (!output.allowed) return;
    const { text } = await ai.generateText({
      model: anthropic("claude-sonnet-4-6"),
      instructions: "You look up product safety notices.",
      prompt,
      tools: { web_search: anthropic.tools.webSearch_20250305({ maxUses: 2 }) },
      telemetry: { functionId: "safety-desk" },
    });
    console.log(text);
  });
}

// The first request stops at its step limit, and the user has it go on. Each request is a trace of its own.
async function uptime() {
  const messages = [];
  const tools = {
    latency: tool("Get a route's latency.", { route: z.string() }, () => "p95 4.8 s since 11:05, formerly 0.3 s"),
    deploys: tool("List recent deploys.", { hours: z.number() }, () => "11:02 basket-api build 977"),
  };
  const agent = new ai.ToolLoopAgent({
    model: openai.chat("gpt-4.1"),
    instructions: "You investigate slow web shops.",
    tools,
    stopWhen: ai.stepCountIs(2),
    telemetry: { functionId: "on-call" },
  });
  for (const content of ["Why is checkout crawling this morning?", "Keep going."]) {
    await request("POST /api/chat", async () => {
      messages.push({ role: "user", content });
      const result = await agent.generate({ messages });
      console.log(result.text);
      messages.push(...(result.responseMessages ?? result.response.messages));
    });
  }
}

// The user presses Stop while a tool runs, and asks for less.
async function photos() {
  const stop = new AbortController();
  const build = async ({ album }, { abortSignal }) => {
    if (album !== "all") return { file: "regatta.zip", pictures: 64 };
    setTimeout(() => stop.abort(), 200);
    await new Promise((_, reject) => abortSignal.addEventListener("abort", () => reject(abortSignal.reason)));
  };
  const messages = [];
  const turns = [
    ["Zip up my pictures so I can send them to the club.", stop.signal],
    ["Not everything! Just the regatta album.", undefined],
  ];
  await request("gallery chat", async () => {
    for (const [content, abortSignal] of turns) {
      messages.push({ role: "user", content });
      try {
        const { text } = await ai.generateText({
          model: anthropic("claude-haiku-4-5"),
          system: "You manage a photo library.",
          messages,
          tools: { build_archive: tool("Pack an album for download.", { album: z.string() }, build) },
          stopWhen: ai.stepCountIs(4),
          abortSignal,
          experimental_telemetry: { isEnabled: true, functionId: "gallery" },
        });
        console.log(text);
      } catch (error) {
        if (error.name !== "AbortError") throw error;
      }
    }
  });
}

await { recall, uptime, photos }[process.argv[2]]();
await provider.shutdown();
