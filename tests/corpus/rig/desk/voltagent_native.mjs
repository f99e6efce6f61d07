// VoltAgent, streamed, with its own observability and an OTLP processor. The sub-agent is behind toTool.

import { createOpenAI } from "@ai-sdk/openai";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { Agent, VoltAgentObservability, createTool } from "@voltagent/core";
import { z } from "zod";
import * as desk from "./desk.mjs";

const processor = new BatchSpanProcessor(new OTLPTraceExporter());
const observability = new VoltAgentObservability({ serviceName: "support-desk", spanProcessors: [processor], spanFilters: { enabled: false } });
const model = createOpenAI({ baseURL: "http://127.0.0.1:8100/v1", apiKey: "unused" }).chat("gpt-5-mini");

function agent(name, ...more) {
  const tools = desk.tools(z, name).map((t) => createTool({ name: t.name, description: t.description, parameters: t.schema, execute: t.execute }));
  return new Agent({ name, instructions: desk.instructions(name), model, tools: [...tools, ...more], observability, maxSteps: 8 });
}

const main = agent(desk.MAIN, agent(desk.SUB).toTool({ name: desk.SUB, description: "Ask billing a question." }));
await desk.root(async () => {
  for (const turn of desk.TURNS) {
    const result = await main.streamText(turn, { userId: "cus_5521", conversationId: "ticket-5521", parentSpan: trace.getActiveSpan() });
    for await (const _ of result.fullStream);
    console.log(await result.text);
  }
});
await new Promise((resolve) => setTimeout(resolve, 500));
await processor.shutdown();
process.exit(0);
