"""Prometheus metrics, read at scrape time so that a request pays nothing for them."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sandgate.egress.state.audit import Audit
from sandgate.egress.state.follower import Follower
from sandgate.egress.state.tasks import TaskTable

PREFIX = "sandgate_egress_"


class StateCollector(Collector):
    def __init__(self, tasks: TaskTable, audit: Audit, follower: Follower) -> None:
        self._tasks = tasks
        self._audit = audit
        self._follower = follower

    def collect(self) -> Iterator[Metric]:
        audit = self._audit
        requests = CounterMetricFamily(
            f"{PREFIX}requests", "Audited requests and tunnels.", labels=["decision"]
        )
        requests.add_metric(["allow"], audit.recorded - audit.denied)
        requests.add_metric(["deny"], audit.denied + audit.dropped)
        yield requests
        yield CounterMetricFamily(
            f"{PREFIX}audit_dropped_records",
            "Refusals not recorded while the buffer was full.",
            audit.dropped,
        )
        for name, description, value in (
            (
                "audit_buffered_records",
                "Records not yet in both the store and stdout.",
                audit.buffered_records,
            ),
            ("audit_full", "1 while a full audit buffer makes the broker refuse requests.", audit.full),
            ("store_up", "1 if the latest read of the store succeeded.", self._follower.store_up),
            ("tasks", "Tasks with a live policy.", len(self._tasks)),
        ):
            yield GaugeMetricFamily(PREFIX + name, description, value)
