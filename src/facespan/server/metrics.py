"""Prometheus metrics. Labels hold operation ids and statuses, never client-supplied text."""

from collections.abc import Iterable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from facespan.records import Sighting


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._request_counter = Counter(
            "facespan_requests", "Completed requests.", ["route", "status"], registry=registry
        )
        self._duration_histogram = Histogram(
            "facespan_request_seconds", "Request duration.", ["route"], registry=registry
        )
        self._sighting_counter = Counter(
            "facespan_sightings", "Identification results.", ["status"], registry=registry
        )
        self.waiting_jobs = Gauge(
            "facespan_waiting_jobs", "Jobs queued or running.", registry=registry
        )

    def record_request(self, route_label: str, status_code: int, duration: float) -> None:
        """Count one request of `duration` seconds. `route_label` is an operation id or "other"."""
        self._request_counter.labels(route_label, status_code).inc()
        self._duration_histogram.labels(route_label).observe(duration)

    def record_sightings(self, sightings: Iterable[Sighting]) -> None:
        for sighting in sightings:
            self._sighting_counter.labels(sighting.status).inc()

    def render_text(self) -> bytes:
        """Return all metrics in the Prometheus text exposition format."""
        return generate_latest(self._registry)
