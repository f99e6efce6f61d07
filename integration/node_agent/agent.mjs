// node agent.mjs grpc|http|proto URL: sends one agent run with that stock exporter, and prints its trace id.
import { ROOT_CONTEXT, trace } from "@opentelemetry/api";
import { BasicTracerProvider, BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";

const [flavour, url] = process.argv.slice(2);
const { OTLPTraceExporter } = await import(`@opentelemetry/exporter-trace-otlp-${flavour}`);
const provider = new BasicTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ url }))] });
const tracer = provider.getTracer("agent");
const said = (role, content) => JSON.stringify([{ role, parts: [{ type: "text", content }] }]);

const agent = tracer.startSpan("invoke_agent greeter", {
  attributes: { "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "greeter" },
});
const attributes = {
  "gen_ai.operation.name": "chat",
  "gen_ai.input.messages": said("user", "Say hello in Greek."),
  "gen_ai.output.messages": said("assistant", "Γειά σου"),
  "gen_ai.usage.input_tokens": 12,
  "gen_ai.usage.output_tokens": 3,
};
tracer.startSpan("chat", { attributes }, trace.setSpan(ROOT_CONTEXT, agent)).end();
agent.end();
await provider.forceFlush();
await provider.shutdown();
console.log(agent.spanContext().traceId);
