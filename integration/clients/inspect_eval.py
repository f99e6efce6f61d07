"""Runs one Inspect AI task against a scripted model, and writes its log to a folder in both of Inspect's formats."""

import sys

from inspect_ai import Task, eval
from inspect_ai.agent import as_tool, react
from inspect_ai.dataset import Sample
from inspect_ai.log import write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes, model_graded_qa
from inspect_ai.tool import ToolError, tool

MODEL = "mockllm/model"
# Inspect stores a text of more than 100 characters as an attachment.
STOCK = "4 on shelf 2. " + "They are next to the toasters, at the back of the shop. " * 3


@tool
def stock():
    async def execute(item: str):
        """Count an item.

        Args:
            item: What to count.
        """
        if item != "kettle":
            raise ToolError(f"We do not sell a {item}.")
        return STOCK

    return execute


def next_output(messages, tools):
    names, last = {one.name for one in tools}, messages[-1]
    if not names:
        return ModelOutput.from_content(MODEL, "It agrees with the criterion.\nGRADE: C")
    if "courier" not in names:
        return ModelOutput.for_tool_call(MODEL, "submit", {"answer": "The van comes on Friday."})
    if "crash" in last.text:
        raise RuntimeError("The model is down.")
    if last.role == "user":
        return ModelOutput.for_tool_call(MODEL, "stock", {"item": "piano"})
    if last.error:
        return ModelOutput.for_tool_call(MODEL, "stock", {"item": "kettle"}, content="I will try the kettle.")
    if last.function == "stock":
        return ModelOutput.for_tool_call(MODEL, "courier", {"input": "When is the next delivery?"})
    return ModelOutput.for_tool_call(MODEL, "submit", {"answer": "Yes, four are left."})


def scripted(messages, tools, tool_choice, config):
    output, fresh = next_output(messages, tools), 100 * len(messages)
    output.usage = ModelUsage(input_tokens=fresh, input_tokens_cache_read=30, output_tokens=7, total_tokens=fresh + 37)
    return output


courier = react(name="courier", description="Knows the deliveries.", prompt="You plan deliveries.")
task = Task(
    name="shop",
    dataset=[
        Sample("Is the blue kettle in stock?", target="four", id="kettle", metadata={"aisle": 2}),
        Sample("Will this crash?", target="no", id=7),
    ],
    solver=react(name="clerk", prompt="You work in a shop.", tools=[stock(), as_tool(courier)]),
    scorer=[includes(), model_graded_qa()],
    epochs=2,
)
model = get_model(MODEL, custom_outputs=scripted)
(log,) = eval(task, model=model, log_dir=f"{sys.argv[1]}/archive", fail_on_error=False, display="none")
write_eval_log(log, f"{sys.argv[1]}/log.json", format="json")
