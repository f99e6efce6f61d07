// After Mastra's reference for `abortSignal`: the user stops a run while the model is writing, and asks again.
// Run a copy of this file from a project that has the packages installed.

import { openai } from "@ai-sdk/openai";
import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { Observability } from "@mastra/observability";
import { OtelExporter } from "@mastra/otel-exporter";
import { z } from "zod";

const stop = new AbortController();
const endpoint = `${process.env.OTEL_EXPORTER_OTLP_ENDPOINT}/v1/traces`;
const exporters = [new OtelExporter({ provider: { custom: { endpoint, protocol: "http/json" } } })];
const listCatches = createTool({
  id: "listCatches",
  description: "List a night's catch in the moth trap.",
  inputSchema: z.object({ night: z.string() }),
  async execute() {
    setTimeout(() => stop.abort(), 1500);
    return { species: 37, rarest: "Clifden nonpareil" };
  },
});
const recorder = new Agent({
  id: "moth-recorder",
  name: "moth-recorder",
  instructions: "You keep moth records.",
  model: openai.chat("gpt-4.1"),
  tools: { listCatches },
});
const observability = new Observability({ configs: { otel: { serviceName: "mastra-samples", exporters } } });
const mastra = new Mastra({ agents: { recorder }, observability });

const agent = mastra.getAgent("recorder");
const stopped = await agent.stream("Write up the trap for Friday night in full.", { abortSignal: stop.signal });
await stopped.consumeStream();
console.log(await (await agent.stream("Never mind, just tell me when to empty a trap.")).text);
await mastra.shutdown();
