"""The counts and backlogs as Prometheus metrics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otel_runtree.drivers.live.dispatcher import Dispatcher
from otel_runtree.drivers.live.journal.journal import Journal

# For each name in `Counts`: the metric's name, its label and its help text.
_COUNTERS = {
    "received": ("received", "signal", "Spans and log records stored."),
    "dropped": ("dropped", "reason", "Spans and log records left out of a request that was accepted."),
    "rejected_requests": ("rejected_requests", "reason", "Requests of which nothing was stored."),
    "released": ("traces_released", "reason", "Releases of a trace, by the rule that ended its wait."),
    "skipped": ("traces_skipped", "reason", "Releases that gave no item."),
    "delivered": ("items_delivered", "target", "Items that a target took."),
    "failures": ("delivery_failures", "target", "Attempts that failed and will be repeated."),
    "refused": ("items_refused", "target", "Items that a target refused for good."),
    "erased": ("items_erased", "target", "Items that were not delivered, since their run had been erased."),
    "errors": ("errors", "place", "Failed writes to the journal, repairs of it, and deaths of workers."),
    "closed_connections": ("closed_connections", "reason", "HTTP connections that we closed."),
}
_PREFIX = "otel_runtree_"


@dataclass(eq=False)
class _SidecarCollector(Collector):
    dispatcher: Dispatcher
    journal: Journal

    def collect(self) -> Iterator[Metric]:
        totals, open_traces = self.dispatcher.counts.snapshot(), self.dispatcher.open_traces()
        for count, (name, label, about) in _COUNTERS.items():
            family = CounterMetricFamily(_PREFIX + name, about, labels=[label])
            for (counted, value), total in totals.items():
                if counted == count:
                    family.add_metric([value], total)
            yield family
        yield GaugeMetricFamily(_PREFIX + "open_traces", "Traces that wait for spans or a worker.", open_traces)
        lag = self.dispatcher.lag()
        yield GaugeMetricFamily(_PREFIX + "conversion_lag_seconds", "How long a finished trace has waited.", lag)
        yield GaugeMetricFamily(_PREFIX + "journal_bytes", "The size of the journal's files.", self.journal.size())
        items = GaugeMetricFamily(_PREFIX + "backlog_items", "Items that wait for a target.", labels=["target"])
        size = GaugeMetricFamily(_PREFIX + "backlog_bytes", "Their size.", labels=["target"])
        for target, backlog in self.dispatcher.delivery.backlogs().items():
            items.add_metric([target], backlog.items)
            size.add_metric([target], backlog.size)
        yield from (items, size)


def registry(dispatcher: Dispatcher, journal: Journal) -> CollectorRegistry:
    # A series that starts at zero lets `rate()` see its first event.
    for target in dispatcher.delivery.backlogs():
        for count in ("delivered", "failures", "refused", "erased"):
            dispatcher.counts.add(count, target, 0)
    for signal in ("spans", "logs"):
        dispatcher.counts.add("received", signal, 0)
    metrics = CollectorRegistry()
    metrics.register(_SidecarCollector(dispatcher, journal))
    ProcessCollector(registry=metrics)
    return metrics
