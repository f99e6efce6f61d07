"""The environments that hold real agent frameworks."""

from integration.environments import environment

EXPORTER = "opentelemetry-exporter-otlp-proto-http"


def frameworks(name="frameworks"):
    return environment(
        name,
        EXPORTER,
        "pydantic-ai-slim[openai]==2.82.0",
        "langchain==1.7.1",
        "langchain-openai==1.8.11",
        "openinference-instrumentation-langchain==0.1.90",
        "opentelemetry-distro>=0.60b0",
        "openai-agents==0.28.0",
        "openinference-instrumentation-openai-agents==2.6.0",
        "strands-agents==1.70.0",
    )


def log_emitters(name="log-emitters"):
    """Kept apart from `frameworks`, where `opentelemetry-instrument` would turn on the OpenAI instrumentor too."""
    requirements = ("google-adk==2.17.1", "litellm==1.114.2", "opentelemetry-instrumentation-genai-openai==1.3b0")
    return environment(name, EXPORTER, *requirements)


def inspect_environment():
    """Inspect AI, which writes the logs that `convert` reads."""
    return environment("inspect", "inspect-ai==0.3.299")
