"""Google ADK under OpenInference, with sub-agents behind AgentTool."""

import google_adk_team
import scenario
from openinference.instrumentation.google_adk import GoogleADKInstrumentor

GoogleADKInstrumentor().instrument(tracer_provider=scenario.tracer_provider())
print(google_adk_team.run(as_tools=True))
