"""A register office's enquiries on DSPy, under MLflow: one predictor routes, and a ReAct agent searches."""

from typing import Literal

import dspy
from long_run_tracing import instrument


class Sort(dspy.Signature):
    """Classify an enquiry to the register office."""

    enquiry: str = dspy.InputField()
    desk: Literal["historic_records", "ceremonies"] = dspy.OutputField()


def search_marriages(church: str, first_year: int, last_year: int) -> list[str]:
    """Search the index of marriage registers."""
    return ["vol 18, 1949-1956, strongroom B"] if church == "Quay Chapel" else []


class RegisterOffice(dspy.Module):
    def __init__(self):
        self.sort = dspy.Predict(Sort)
        self.historic_records = dspy.ReAct(dspy.Signature("enquiry -> reply", "Trace old records."), [search_marriages])
        self.ceremonies = dspy.ChainOfThought(dspy.Signature("enquiry -> reply", "Advise on ceremonies."))

    def forward(self, enquiry):
        return getattr(self, self.sort(enquiry=enquiry).desk)(enquiry=enquiry)


instrument("mlflow", "dspy")
dspy.configure(lm=dspy.LM("openai/gpt-4.1-mini", cache=False))
print(RegisterOffice()("My grandparents wed about 1952, at Old Minster or Quay Chapel. Have you the register?").reply)
