"""A day in production: customers ask version 1 of the agent, and its runs go to runs/."""

from contextlib import suppress

import shop_agent

import otel_runtree

QUESTIONS = [
    "Where is order A-17?",
    "Has B42 been delivered?",
    "When does order A-170 ship?",
    "Where is order A-17?",
    "Any news of B-42?",
]

otel_runtree.attach("runs/")
for question in QUESTIONS:
    with suppress(LookupError):
        shop_agent.run(question, version="1")
