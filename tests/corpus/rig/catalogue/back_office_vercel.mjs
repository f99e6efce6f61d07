// The back office on the Vercel AI SDK with its own telemetry. It is streamed on ai 6, and a ToolLoopAgent on ai 7.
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
  resource: resourceFromAttributes({ "service.name": "laundry" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
provider.register();
const latest = Boolean(ai.registerTelemetry);
if (latest) {
  const { OpenTelemetry } = await import("@ai-sdk/otel");
  ai.registerTelemetry(new OpenTelemetry());
}

const TURNS = [
  "The Quayside Hotel says invoice 7731 bills for sheets they never got. Are they right?",
  "Then credit them the difference, and drop their late fee as well.",
  "Now write them a short note. From today I want all our letters signed Linen Accounts.",
];
const TERMS = [
  "Clause 4: shortfalls are refunded at the billed unit rate.",
  "Clause 9: the dock scan is the record of what arrived.",
];
const DENIAL = "Supervisor declined: fees are for the director to waive.";
const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });
const large = latest ? anthropic("claude-sonnet-4-6") : openai.chat("gpt-4.1");
const small = openai("gpt-4.1-mini");

const tool = (description, shape, result, needsApproval = false) =>
  ai.tool({ description, inputSchema: z.object(shape), execute: async () => result, needsApproval });
const role = (functionId, words) =>
  latest
    ? { instructions: words, telemetry: { functionId } }
    : { system: words, experimental_telemetry: { isEnabled: true, functionId } };
const askSmall = (name, words, prompt, options) =>
  ai.generateText({ model: small, ...role(name, words), prompt, ...options });

const invoice = z.number();
const billing = {
  model: large,
  ...role("billing", "You keep the accounts of a commercial laundry. Check the records before you agree to anything."),
  stopWhen: ai.stepCountIs(5),
  tools: {
    search_terms: tool("Search the terms of trade.", { query: z.string() }, TERMS),
    invoice_lines: tool("Read an invoice.", { number: invoice }, "240 king sheets at 0.85; overdue charge 15.00"),
    dock_scans: tool("Count what was scanned.", { invoice }, { scanned: 200, remark: "cage 6 returned unopened" }),
    issue_credit: tool("Issue a credit.", { invoice, amount: z.number() }, "CN-5120 posted to the sales ledger", true),
    waive_fee: tool("Cancel a late fee.", { invoice }, "fee cancelled", true),
  },
};
const messages = [];

async function send(message) {
  messages.push(message);
  const result = latest
    ? await new ai.ToolLoopAgent(billing).generate({ messages })
    : ai.streamText({ ...billing, messages });
  const requests = (await result.content).filter((part) => part.type === "tool-approval-request");
  messages.push(...(latest ? result.responseMessages : (await result.response).messages));
  if (!requests.length) return result.text;
  const content = requests.map(({ approvalId, toolCall }) => ({
    type: "tool-approval-response",
    approvalId,
    ...(toolCall.toolName === "issue_credit" ? { approved: true } : { approved: false, reason: DENIAL }),
  }));
  return send({ role: "tool", content });
}

async function answer(content) {
  const reply = await send({ role: "user", content });
  if (!reply.startsWith("Dear")) return reply;
  const { text } = await askSmall("proofread", "You proofread notes to customers. Reply ACCEPT or REVISE.", reply);
  return text.startsWith("ACCEPT") ? reply : answer(`The proofreader sent your note back. ${text}`);
}

await trace.getTracer("app").startActiveSpan("invoice dispute", async (span) => {
  const schema = z.object({ desk: z.enum(["billing", "transport"]), search: z.string(), reason: z.string() });
  const output = ai.Output.object({ schema });
  const route = await askSmall("sort-request", "Sort this request to a desk of the laundry.", TURNS[0], { output });
  if (route.output.desk === "billing") for (const words of TURNS) console.log(await answer(words));
  await askSmall("keep-preferences", "Extract any lasting preference from this message.", TURNS[2]);
  span.end();
});
await new Promise((resolve) => setTimeout(resolve, 200)); // A stream's span ends after its text has been read.
await provider.shutdown();
