"""Play the cases against a version of the agent, and score each answer. Usage: play.py VERSION TARGET"""

import re
import sys
from contextlib import suppress

import shop_agent

import otel_runtree

version, target = sys.argv[1:]
otel_runtree.attach(target)

for case in otel_runtree.cases("cases.jsonl"):
    # An exception is recorded on the run, and must not keep the other cases from being played.
    with suppress(LookupError), case, shop_agent.tracer.start_as_current_span("check") as span:
        answer = shop_agent.run(case.input, version)
        is_right = re.findall(r"\d+", answer) == re.findall(r"\d+", case.input)
        score = {"gen_ai.evaluation.name": "right_order", "gen_ai.evaluation.score.value": is_right}
        span.add_event("gen_ai.evaluation.result", score)
