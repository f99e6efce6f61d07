"""A plain OpenAI loop under OpenLIT, with a bare span for each agent and none for tools."""

import os
from pathlib import Path

import openlit
import plain_loop
from openai import OpenAI
from opentelemetry import trace

prices = Path.home() / "prices.json"  # Without a file, OpenLIT downloads its price table.
prices.write_text("{}", "ascii")
openlit.init(
    application_name="trip-planner",
    otlp_endpoint=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"],
    pricing_json=str(prices),
    disable_metrics=True,
)

print(plain_loop.run(plain_loop.OpenAIChat(OpenAI()), agent=trace.get_tracer("trip-planner").start_as_current_span))
