// Situations on Mastra. Usage: mastra_cases.mjs SITUATION native|arize.
// Run a copy of this file from a project that has the packages installed.

import { createAnthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { ModerationProcessor } from "@mastra/core/processors";
import { InMemoryStore } from "@mastra/core/storage";
import { createTool } from "@mastra/core/tools";
import { Memory } from "@mastra/memory";
import { Observability } from "@mastra/observability";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";

const endpoint = `${process.env.OTEL_EXPORTER_OTLP_ENDPOINT}/v1/traces`;
const exporters = {
  async native() {
    const { OtelExporter } = await import("@mastra/otel-exporter");
    return new OtelExporter({ provider: { custom: { endpoint, protocol: "http/json" } } });
  },
  async arize() {
    const { ArizeExporter } = await import("@mastra/arize");
    return new ArizeExporter({ endpoint });
  },
};
const config = {
  serviceName: "mastra-cases",
  exporters: [await exporters[process.argv[3]]()],
  includeInternalSpans: process.argv[2] === "guard", // The moderator's model call is an internal span.
  excludeSpanTypes: ["run", "step", "parallel", "loop", "conditional", "conditional_eval"].map((kind) => `workflow_${kind}`),
};
const mastra = new Mastra({ storage: new InMemoryStore(), observability: new Observability({ configs: { otel: config } }) });
const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });

function agent(id, options) {
  mastra.addAgent(new Agent({ id, name: id, ...options }));
  return mastra.getAgentById(id);
}

// Two turns of one thread, which gets a title. The agent writes to its working memory.
async function title() {
  const options = {
    generateTitle: { model: openai.chat("gpt-4.1-mini") },
    workingMemory: { enabled: true, template: "- Instrument:\n- Level:" },
  };
  const coach = agent("practice-coach", {
    instructions: "You coach music practice.",
    model: openai.chat("gpt-4.1"),
    memory: new Memory({ options }),
  });
  for (const text of ["I took up the cello in autumn and my bow squeaks.", "How long should I do that each day?"]) {
    const reply = await coach.stream(text, { memory: { thread: "lesson-1", resource: "pupil-8" } });
    console.log(await reply.text);
    await sleep(1000); // The title is written in the background.
  }
}

// A model screens the message. The agent's first model is refused, and its second answers.
async function guard() {
  const adviser = agent("garden-adviser", {
    instructions: "You advise gardeners.",
    model: [
      { model: openai("gpt-4.1"), maxRetries: 0 },
      { model: anthropic("claude-haiku-4-5"), maxRetries: 0 },
    ],
    inputProcessors: [new ModerationProcessor({ model: openai("gpt-4.1-mini"), strategy: "block" })],
  });
  console.log((await adviser.generate("How do I kill the bindweed that is strangling my roses?")).text);
}

// A supervisor delegates to a sub-agent, whose first call fails the tool's schema.
async function supervise() {
  const tideTable = createTool({
    id: "tideTable",
    description: "Get a day's tides.",
    inputSchema: z.object({ date: z.string().regex(/^\d{4}-\d\d-\d\d$/) }),
    execute: async () => ({ high: "14:52", metres: 4.3 }),
  });
  const pilot = agent("pilot", {
    description: "Knows the tides.",
    instructions: "You read tide tables.",
    model: anthropic("claude-haiku-4-5"),
    tools: { tideTable },
  });
  const office = agent("marina-office", {
    instructions: "You run a marina office.",
    model: anthropic("claude-sonnet-4-6"),
    agents: { pilot },
  });
  const reply = await office.stream("When can I get my sloop over the sill on 9 May 2027?");
  console.log(await reply.text);
}

await { title, guard, supervise }[process.argv[2]]();
await mastra.shutdown();
