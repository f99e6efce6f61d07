"""OpenLIT uses the GenAI convention, but writes a cost of zero where it has no price."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect
from otel_runtree.dialects.run import Run


def _rewrite(run: Run) -> None:
    if run.usage and not run.usage.cost_usd:
        run.usage.cost_usd = None


DIALECT = Dialect(
    scopes=("openlit.",),
    rewrite=_rewrite,
    content_switches={"openlit": "call openlit.init(capture_message_content=True)"},
)
