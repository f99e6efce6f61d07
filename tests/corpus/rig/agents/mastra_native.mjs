// Mastra with its own observability and OTLP exporter.

import { openai } from "@ai-sdk/openai";
import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { Observability } from "@mastra/observability";
import { OtelExporter } from "@mastra/otel-exporter";
import { z } from "zod";
import { MODEL, orchestrate } from "./scenario.mjs";

const custom = { endpoint: `${process.env.OTEL_EXPORTER_OTLP_ENDPOINT}/v1/traces`, protocol: "http/json" };
const config = { serviceName: "trip-planner", exporters: [new OtelExporter({ provider: { custom } })] };
const mastra = new Mastra({ observability: new Observability({ configs: { otel: config } }) });

function define({ name, description, parameter, execute }) {
  const inputSchema = z.object({ [parameter]: z.string() });
  const call = (input, context) => execute(input[parameter], context);
  return [name, createTool({ id: name, description, inputSchema, execute: call })];
}

async function run({ name, instructions, tools, task, context }) {
  const model = openai.chat(MODEL);
  const agent = new Agent({ id: name, name, instructions, model, tools: Object.fromEntries(tools.map(define)) });
  mastra.addAgent(agent);
  return (await agent.generate(task, { tracingContext: context?.tracingContext })).text;
}

console.log(await orchestrate(run));
await mastra.shutdown();
