"""A plain loop over LiteLLM with its own `otel` callback, and a bare span for each agent and tool."""

import os
import time

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import litellm
import plain_loop
import scenario

tracer = scenario.tracer_provider().get_tracer("trip-planner")
litellm.callbacks = ["otel"]

span = tracer.start_as_current_span
print(plain_loop.run(plain_loop.OpenAIChat(litellm.LiteLLM()), agent=span, tool=lambda call: span(call.name)))
time.sleep(2)  # LiteLLM writes its spans from a background thread, and has no flush.
