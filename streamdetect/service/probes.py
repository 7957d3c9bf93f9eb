"""/metrics, /healthz and /ready."""

from flask import Flask, Response, request
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from streamdetect.service.loop import LiveLoop


def add_probes(app: Flask, loop: LiveLoop) -> None:
    registry = CollectorRegistry()
    registry.register(loop.metrics)
    ProcessCollector(registry=registry)

    @app.get("/metrics")
    def metrics() -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(registry), content_type=content_type)

    @app.get("/healthz")
    def healthz() -> Response:
        # An absent source is no reason to restart, which would not bring it back.
        return _health(loop.is_alive(), "the loop is stuck")

    @app.get("/ready")
    def ready() -> Response:
        if not loop.source_up:
            return _health(False, "the source is not answering")
        return _health(loop.is_loaded, "waiting for the state")


def _health(fine: bool, trouble: str) -> Response:
    return Response("ok\n" if fine else f"{trouble}\n", 200 if fine else 503, mimetype="text/plain")
