"""Makes up agent runs whose right item is known. Every text has a word of its own, unless it is repeated on purpose."""

from __future__ import annotations

import json
import random
from dataclasses import dataclass, field
from itertools import count

TOOLS = ("search", "read_file", "get_price", "check_stock")


@dataclass
class Call:
    id: str
    tool: str
    arguments: dict
    result: str
    fails: bool = False
    agent: Agent | None = None
    """The sub-agent that the call starts, whose last words are the result."""


@dataclass
class Step:
    """One model call that succeeds."""

    question: str | None
    """What the user says before it."""
    say: str
    calls: list[Call]
    tokens: tuple[int, int]
    is_retried: bool = False
    """An attempt before it was refused."""


@dataclass
class Agent:
    name: str
    instructions: str
    steps: list[Step] = field(default_factory=list)
    successor: Agent | None = None
    """The agent that the last step hands the conversation to."""

    def everyone(self):
        yield self
        for inner in (*(call.agent for step in self.steps for call in step.calls), self.successor):
            yield from inner.everyone() if inner else ()


def generate(seed, *, depth=3, widest=200, questions=3, repeats=True, retries=True, failures=True, handoffs=True):
    """A run's top agent. The keywords are upper limits and switches, for frameworks that cannot do everything."""
    chance, numbers = random.Random(seed), count(1)
    repeat_rate = chance.choice([0, 0, 0.3]) if repeats else 0
    is_wide = [chance.random() < 0.15]

    def word():
        return "".join(chance.choices("bcdfgklmnprstvz", k=3)) + f"o{next(numbers)}x"

    def text(*templates):
        return chance.choice(templates).format(word())

    def call(level, earlier):
        call_id = f"call_{next(numbers):06}"
        if level and chance.random() < 0.2:
            inner = agent(level - 1, [None])
            task = {"task": text("Find out all about {} for me.", "Look into {}, and report back.")}
            return Call(call_id, inner.name, task, inner.steps[-1].say, agent=inner)
        made = Call(
            call_id, chance.choice(TOOLS), {"query": word()}, text("{}", "Found {} on the shelf.", '{{"hits": ["{}"]}}')
        )
        if earlier and chance.random() < repeat_rate:
            like = chance.choice(earlier)
            made.tool, made.arguments = like.tool, like.arguments
            made.result = like.result if chance.random() < 0.5 and not like.fails else made.result
        elif failures and chance.random() < 0.08:
            made.fails, made.result = True, text("Error: no such thing as {}")
        earlier.append(made)
        return made

    def step(question, say, calls):
        tokens = chance.randint(20, 900), chance.randint(1, 60)
        return Step(question, say, calls, tokens, is_retried=retries and chance.random() < 0.08)

    def agent(level, asked):
        made, earlier = Agent(f"agent_{word()}", text("You are in charge of {}.")), []
        for question in asked:
            for _ in range(chance.choice([0, 1, 1, 2, 3])):
                width = (
                    chance.randint(1, widest) if is_wide and is_wide.pop() else min(widest, chance.choice([1, 1, 2, 3]))
                )
                calls = [call(level if width < 5 else 0, earlier) for _ in range(width)]
                made.steps.append(step(question, text("", "I will check {} first."), calls))
                question = None
            is_stock = chance.random() < repeat_rate
            made.steps.append(
                step(question, "All done." if is_stock else text("It is {}.", "The answer is **{}**,\nI think."), [])
            )
        return made

    asked = [text("What about {}?")]
    asked += ["yes" if chance.random() < repeat_rate else text("And {}?") for _ in range(chance.randrange(questions))]
    top = agent(chance.randint(0, depth), asked)
    if handoffs and chance.random() < 0.2:
        top.successor = agent(0, [None])
        top.steps[-1].calls = [
            Call(f"call_{next(numbers):06}", f"transfer_to_{top.successor.name}", {}, "Transferred.")
        ]
    return top


def expected_turns(agent):
    """The step type, text and agent of each turn, without instructions and refusals."""
    for step in agent.steps:
        if step.question:
            yield "user", step.question, None
        if step.say:
            yield "thought" if step.calls else "answer", step.say, agent.name
        for call in step.calls:
            arguments = ", ".join(f"{name}={json.dumps(value)}" for name, value in call.arguments.items())
            yield "action", f"{call.tool}({arguments})", agent.name
            if inner := call.agent or (call.tool.startswith("transfer_to_") and agent.successor):
                yield from expected_turns(inner)
            else:
                yield "error" if call.fails else "observation", call.result, agent.name


def expected_tokens(agent):
    return tuple(map(sum, zip(*(step.tokens for member in agent.everyone() for step in member.steps), strict=True)))


def faults(item, agent):
    """How the item differs from the generated run. A refused attempt may show as an error turn on its model call."""
    models = {run.id for run in item.run_tree if run.run_type == "llm"}
    found = [
        (turn.step_type, turn.text, turn.agent_id)
        for turn in item.conversation
        if turn.step_type != "system" and not (turn.step_type == "error" and turn.run_id in models)
    ]
    expected = list(expected_turns(agent))
    if found != expected:
        at = next((at for at, pair in enumerate(zip(found, expected, strict=False)) if pair[0] != pair[1]), None)
        at = min(len(found), len(expected)) if at is None else at
        yield f"turn {at} is {found[at : at + 1]}, not {expected[at : at + 1]}"
    if (tokens := item.usage and (item.usage.input_tokens, item.usage.output_tokens)) != expected_tokens(agent):
        yield f"the tokens are {tokens}, not {expected_tokens(agent)}"
