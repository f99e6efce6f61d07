"""Writes generated runs as a script for the rig: python -m tests.generated.script SEED ... > script.json"""

import json
import sys

from tests.generated.runs import generate

# The most parallel calls in one step. Frameworks take too long over the generator's own limit.
WIDEST = 25


def playable(seed, *, handoffs=False):
    """A generated run that a real tool can play, though it knows only its arguments and not which call it serves."""
    run = generate(seed, widest=WIDEST, handoffs=handoffs)
    for step in (step for agent in run.everyone() for step in agent.steps):
        first = {}
        for call in step.calls:
            like = first.setdefault((call.tool, json.dumps(call.arguments)), call)
            call.result, call.fails = like.result, like.fails
    return run


def script(runs):
    return {
        "runs": [{"agent": run.name, "user_turns": [s.question for s in run.steps if s.question]} for run in runs],
        "agents": {agent.name: _agent(agent) for run in runs for agent in run.everyone()},
    }


def _agent(agent):
    steps = [
        {
            "say": step.say,
            "calls": [
                {"tool": call.tool, "arguments": call.arguments, "error" if call.fails else "result": call.result}
                for call in step.calls
            ],
            "usage": {"input": step.tokens[0], "output": step.tokens[1], "cached": 0},
            "fail_first": 429 if step.is_retried else None,
        }
        for step in agent.steps
    ]
    return {"instructions": agent.instructions, "steps": steps, "successor": agent.successor and agent.successor.name}


if __name__ == "__main__":
    json.dump(script([playable(int(seed)) for seed in sys.argv[1:]]), sys.stdout, indent=1)
