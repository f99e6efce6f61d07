"""After DSPy's tutorial on conversation history, under OpenInference."""

import dspy
from long_run_tracing import instrument
from openinference.instrumentation.dspy import DSPyInstrumentor
from openinference.instrumentation.litellm import LiteLLMInstrumentor


class Advice(dspy.Signature):
    """You advise hut walkers."""

    question: str = dspy.InputField()
    history: dspy.History = dspy.InputField()
    answer: str = dspy.OutputField()


span = instrument("native", "dspy")
DSPyInstrumentor().instrument()
LiteLLMInstrumentor().instrument()
dspy.configure(lm=dspy.LM("openai/gpt-4.1-mini", cache=False))
predict, history = dspy.Predict(Advice), dspy.History(messages=[])
with span("hut chat"):
    for question in ("What do I pack for a night at the Saddle hut?", "So no sleeping bag?", "When must I arrive?"):
        outputs = predict(question=question, history=history)
        history.messages.append({"question": question, **outputs})
        print(outputs.answer)
