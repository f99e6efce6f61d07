// The scenario's task, instructions and tools for Node, plus a tracer provider that sends to the sink.
// Run the Node agents from a copy of this folder in a project that has their packages installed.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const scenario = JSON.parse(readFileSync(process.env.SCENARIO, "utf8"));
const calls = Object.values(scenario.agents).flatMap((agent) => agent.steps.flatMap((step) => step.calls));

export const MODEL = "gpt-4.1-mini";

export async function tracerProvider() {
  const { OTLPTraceExporter } = await import("@opentelemetry/exporter-trace-otlp-http");
  const { resourceFromAttributes } = await import("@opentelemetry/resources");
  const { BatchSpanProcessor, NodeTracerProvider } = await import("@opentelemetry/sdk-trace-node");
  const provider = new NodeTracerProvider({
    resource: resourceFromAttributes({ "service.name": process.env.OTEL_SERVICE_NAME }),
    spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
  });
  provider.register();
  return provider;
}

async function answer(argument) {
  await sleep(30);
  const call = calls.find((call) => call.argument === argument);
  if (call.error) throw new Error(call.error);
  return call.result;
}

// Plays the scenario with sub-agents as tools. `run({ name, instructions, tools, task, context })` runs one agent.
// A tool is `{ name, description, parameter, execute(value, context) }`; the context is the framework's own.
export function orchestrate(run) {
  const tool = (name, description, parameter, execute = answer) => ({ name, description, parameter, execute });
  const agent = (name, tools) => (task, context) =>
    run({ name, instructions: scenario.agents[name].instructions, tools, task, context });
  const researcher = agent("researcher", [
    tool("get_weather", "Get the forecast.", "city"),
    tool("search_sights", "Search for sights.", "query"),
  ]);
  const booker = agent("booker", [tool("book_hotel", "Book a hotel.", "name")]);
  return agent("orchestrator", [
    tool("researcher", "Delegate research.", "task", researcher),
    tool("booker", "Delegate booking.", "task", booker),
  ])(scenario.task);
}
