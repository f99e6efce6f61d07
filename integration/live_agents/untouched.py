"""A LangGraph agent with no tracing code, for `opentelemetry-instrument`."""

import langgraph_team

langgraph_team.run()
