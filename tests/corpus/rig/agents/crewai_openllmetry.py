"""CrewAI traced by OpenLLMetry's CrewAI and OpenAI instrumentors."""

import crewai_team
import scenario
from opentelemetry.instrumentation.crewai import CrewAIInstrumentor
from opentelemetry.instrumentation.openai import OpenAIInstrumentor

scenario.tracer_provider()
CrewAIInstrumentor().instrument()
OpenAIInstrumentor().instrument()
print(crewai_team.run())
