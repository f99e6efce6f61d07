"""Google ADK, whose messages are only in log records."""

import google_adk_team

import otel_runtree

otel_runtree.attach("runs/")
google_adk_team.run(as_tools=False)
