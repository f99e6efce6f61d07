"""After smolagents' example of `final_answer_checks`, under OpenInference: a second model judges each answer."""

from long_run_tracing import instrument
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from smolagents import LogLevel, OpenAIModel, ToolCallingAgent


def check_clue(final_answer, memory, agent):
    prompt = f"You criticise crossword clues. Begin with PASS or FAIL.\n\n{final_answer}"
    verdict = OpenAIModel("gpt-4.1-mini")([{"role": "user", "content": [{"type": "text", "text": prompt}]}]).content
    if "FAIL" in verdict:
        raise ValueError(verdict)
    return True


instrument("native", "smolagents")
SmolagentsInstrumentor().instrument()
setter = ToolCallingAgent(
    [], OpenAIModel("gpt-4.1"), name="setter", final_answer_checks=[check_clue], verbosity_level=LogLevel.OFF
)
print(setter.run("I need a cryptic clue for LISTEN."))
