"""Situations on DSPy. Usage: dspy_cases.py SITUATION INSTRUMENTATION."""

import os
import sys

import dspy
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

HANDBOOK = [
    "Rule 9: a shed may cover at most 6 square metres of a plot.",
    "Rule 10: a shed must stand 1 metre clear of any path.",
    "Rule 15: bonfires are allowed from November to February.",
]


def openinference():
    from openinference.instrumentation.dspy import DSPyInstrumentor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    DSPyInstrumentor().instrument()


def with_litellm():
    """For versions of DSPy that call models through LiteLLM."""
    from openinference.instrumentation.litellm import LiteLLMInstrumentor

    openinference()
    LiteLLMInstrumentor().instrument()


def mlflow_autolog():
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
    import mlflow

    mlflow.dspy.autolog()


def search_handbook(query, k):
    return [dspy.Example(long_text=rule) for rule in HANDBOOK if query.split()[0] in rule][:k]


class AllotmentRules(dspy.Module):
    def __init__(self):
        self.write_query = dspy.Predict(dspy.Signature("question -> query", "Write keywords for the handbook."))
        self.retrieve = dspy.Retrieve(k=2)
        self.respond = dspy.ChainOfThought(dspy.Signature("context, question -> response", "Answer from the rules."))

    def forward(self, question):
        passages = self.retrieve(self.write_query(question=question).query).passages
        return self.respond(context=passages, question=question)


def retrieve():
    """A model writes a query, a retriever runs it, and a model answers from the passages."""
    dspy.configure(lm=dspy.LM("openai/gpt-4.1-mini", cache=False), rm=search_handbook)
    print(AllotmentRules()(question="Can I build a 3 by 3 metre shed on my allotment?").response)


def fits_the_board(arguments, prediction):
    return float(len(prediction.notice) <= 50)


def refine():
    """The first notice is too long, so Refine asks a model for advice and tries again."""
    dspy.configure(lm=dspy.LM("anthropic/claude-haiku-4-5", cache=False))
    writer = dspy.Predict(dspy.Signature("request -> notice", "Word a notice for the platform display."))
    refined = dspy.Refine(writer, N=2, reward_fn=fits_the_board, threshold=1.0)
    print(refined(request="Tell passengers that the lift to platform 4 is broken until Friday.").notice)


def react():
    """A call with a wrong argument type is rejected and repeated. The second tool asks a model."""

    def wall_text(room: int) -> str:
        """Get the wall text of a room by its number."""
        return "Astrolabe en laiton, vers 1540"

    def translate(text: str) -> str:
        """Translate a text into English."""
        return dspy.Predict(dspy.Signature("text -> english", "Translate the museum label."))(text=text).english

    adapter = dspy.ChatAdapter(use_native_function_calling=True)
    dspy.configure(lm=dspy.LM("openai/gpt-4.1", cache=False), adapter=adapter)
    guide = dspy.ReAct(dspy.Signature("question -> answer", "You guide museum visitors."), [wall_text, translate])
    print(guide(question="What is the round thing in room twelve?").answer)


{"openinference": openinference, "openinference-litellm": with_litellm, "mlflow": mlflow_autolog}[sys.argv[2]]()
{"retrieve": retrieve, "refine": refine, "react": react}[sys.argv[1]]()
