// The help desk on the Vercel AI SDK with its own telemetry. It is streamed and pruned on ai 6, and summarised on ai 7.
// Run a copy of this file from a project that has the packages installed.

import { createAnthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import * as ai from "ai";
import { z } from "zod";

const provider = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "solar-desk" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
provider.register();
const latest = Boolean(ai.registerTelemetry);
if (latest) {
  const { OpenTelemetry } = await import("@ai-sdk/otel");
  ai.registerTelemetry(new OpenTelemetry());
}

const TURNS = [
  "My inverter shows this, and the roof in LN4 has made nothing since breakfast.",
  "It is still red after drying out. Could somebody come on Thursday morning?",
  "One more thing: will I have to pay for that? The label says ZX-55012.",
];
const PHOTO = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });
const [large, small] = latest
  ? [openai("gpt-4.1"), openai("gpt-4.1-mini")]
  : [anthropic("claude-sonnet-4-6"), anthropic("claude-haiku-4-5")];

const tool = (description, shape, execute) => ai.tool({ description, inputSchema: z.object(shape), execute });
const role = (functionId, words) => ({
  stopWhen: ai.stepCountIs(5),
  ...(latest
    ? { instructions: words, telemetry: { functionId } }
    : { system: words, experimental_telemetry: { isEnabled: true, functionId } }),
});
const askSmall = async (name, words, options) =>
  (await ai.generateText({ model: small, ...role(name, words), ...options })).text;

const manual = () => "Riso under 1 megohm on string B; inspect MC4 plugs";
const tools = {
  ask_engineer: tool("Ask the engineer what a fault code means.", { task: z.string() }, ({ task }) =>
    askSmall("engineer", "You explain inverter faults from the service manual.", {
      prompt: task,
      tools: { fault_manual: tool("Look a fault code up.", { code: z.string() }, manual) },
    }),
  ),
  grid_outages: tool("List today's power cuts in a postal area.", { area: z.string() }, () => []),
  book_visit: tool(
    "Book a fitter's visit.",
    { day: z.string(), hour: z.number() },
    () => "SV-6604 confirmed, crew 3, ladder required",
  ),
  warranty_status: tool("Look a unit up in the maker's warranty register.", { serial: z.string() }, () => {
    throw new Error("register locked for nightly backup");
  }),
};

let history = [];

async function answer(content) {
  if (latest && history.length > 8) {
    const messages = [...history, { role: "user", content: "Condense the above." }];
    const summary = await askSmall("condense", "Condense this support chat for whoever continues it.", { messages });
    history = [{ role: "user", content: `Earlier in this chat: ${summary}` }];
  }
  history.push({ role: "user", content });
  const result = await (latest ? ai.generateText : ai.streamText)({
    model: large,
    ...role("solar-desk", "You staff the help desk of a solar installer. Leave fault codes to the engineer."),
    messages: latest ? history : ai.pruneMessages({ messages: history, toolCalls: "all", emptyMessages: "remove" }),
    tools,
  });
  const text = await result.text;
  history.push(...(latest ? result.responseMessages : (await result.response).messages));
  return text;
}

await trace.getTracer("app").startActiveSpan("support chat", async (span) => {
  // As chat applications do, the title is written from the first message while that is being answered.
  const title = askSmall("subject", "Write a subject line for this support ticket.", { prompt: TURNS[0] });
  await answer([
    { type: "text", text: TURNS[0] },
    { type: "file", data: PHOTO, mediaType: "image/png" },
  ]);
  console.log(await title);
  for (const words of TURNS.slice(1)) console.log(await answer(words));
  span.end();
});
await new Promise((resolve) => setTimeout(resolve, 200)); // A stream's span ends after its text has been read.
await provider.shutdown();
