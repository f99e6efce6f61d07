"""One file per attribute convention."""

from __future__ import annotations

from otel_runtree.dialects.conventions import (
    adk,
    crewai,
    genai,
    genkit,
    langchain,
    langfuse,
    langsmith,
    livekit,
    mastra,
    mlflow,
    openinference,
    openllmetry,
    plain,
    pydantic_ai,
    runtree,
    spring_ai,
    strands,
    vercel,
)

# Where two offer a field, the earlier wins. A vendor's own keys come before the standard ones that it also writes.
DIALECTS = (
    runtree.DIALECT,
    langsmith.DIALECT,
    langfuse.DIALECT,
    mlflow.DIALECT,
    crewai.DIALECT,
    openinference.DIALECT,
    vercel.DIALECT,
    mastra.DIALECT,
    pydantic_ai.DIALECT,
    adk.DIALECT,
    strands.DIALECT,
    livekit.DIALECT,
    genkit.DIALECT,
    spring_ai.DIALECT,
    genai.DIALECT,
    openllmetry.DIALECT,
    langchain.DIALECT,
    plain.DIALECT,
)
