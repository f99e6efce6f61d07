"""Hand-written traces as the files that a user would have."""

from otel_runtree.otlp import otlp_proto
from tests.builders import agent, assistant, llm, span, user


def trace_id(number):
    return f"{number:032x}"


def exchange(number, heard, said, *, session="s1", error=None):
    """One turn of a chat, under a server's span that succeeds whatever the agent does."""
    at, ids = number * 1000, {"trace_id": trace_id(number)}
    request = span("POST /chat", None, at, at + 100, {"http.request.method": "POST", "session.id": session}, **ids)
    lead = agent("lead", request, at + 1, at + 99, error=error, **ids)
    heard = [user(heard)] if isinstance(heard, str) else heard
    return [request, lead, llm(lead, at + 2, at + 50, heard, said and assistant(said), **ids)]


def written(path, spans):
    path.write_bytes(otlp_proto.encode_traces(spans))
    return path
