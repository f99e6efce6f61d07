"""DSPy's ReAct with native function calling, under OpenInference's DSPy and LiteLLM instrumentors."""

import os

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import dspy
import scenario
from openinference.instrumentation.dspy import DSPyInstrumentor
from openinference.instrumentation.litellm import LiteLLMInstrumentor

provider = scenario.tracer_provider()
DSPyInstrumentor().instrument(tracer_provider=provider)
LiteLLMInstrumentor().instrument(tracer_provider=provider)
dspy.configure(
    lm=dspy.LM(f"openai/{scenario.MODEL}", cache=False), adapter=dspy.ChatAdapter(use_native_function_calling=True)
)


def run(name, tools, task):
    return dspy.ReAct(dspy.Signature("task -> answer", scenario.INSTRUCTIONS[name]), tools)(task=task).answer


print(scenario.orchestrate(run))
