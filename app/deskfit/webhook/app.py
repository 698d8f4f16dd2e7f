"""The HTTP routes: two for reviews, two probes and the metrics."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from time import perf_counter

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from deskfit.webhook.connections import MAY_REVIEW
from deskfit.webhook.service import Service
from deskfit.webhook.wire import MAX_BODY, MUTATE, VALIDATE, BadRequest

_CAUSES = {403: "unauthorized", 503: "overload"}
_CLIENT_CLOSED_REQUEST = 499
# An ordinary review has a few KiB. Bodies up to this size are always read: the limit on connections bounds their sum.
SMALL_BODY = 64 << 10
_SHARED_BYTES = 8 * MAX_BODY  # for all larger bodies that are being read or answered


def build_app(service: Service) -> FastAPI:
    # FastAPI would look for an OpenTelemetry provider on every request, and hand it the text of exceptions.
    app = FastAPI(
        openapi_url=None, lifespan=service.running, telemetry={"tracing": False, "metrics": False, "logs": False}
    )
    uploads = Uploads()

    async def review(path: str, request: Request) -> Response:
        started = perf_counter()
        try:
            if not request.scope["state"][MAY_REVIEW]:
                raise BadRequest("reviews are taken only from a client with an accepted certificate", 403)
            async with uploads.body_of(request) as body:
                status, answer = 200, await service.reviewer.review(path, body)
        except BadRequest as error:
            service.metrics.error(_CAUSES.get(error.status, "bad-request"))
            status, answer = error.status, error.to_json()
        except ClientDisconnect:
            return Response(status_code=_CLIENT_CLOSED_REQUEST)
        service.metrics.answered(path, perf_counter() - started)
        return Response(answer, status, media_type="application/json")

    @app.post(MUTATE)
    async def mutate(request: Request) -> Response:
        return await review(MUTATE, request)

    @app.post(VALIDATE)
    async def validate(request: Request) -> Response:
        return await review(VALIDATE, request)

    @app.get("/healthz")
    async def healthz() -> Response:
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def readyz() -> Response:
        reason = service.why_unready()
        return PlainTextResponse(f"{reason or 'ok'}\n", 503 if reason else 200)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


@dataclass(eq=False)
class _Upload:
    body: bytearray = field(default_factory=bytearray)
    timeout: asyncio.Timeout | None = None  # set while a large body is arriving; expiring it stops the reading
    dropped: bool = False


class Uploads:
    """Reads request bodies, and limits the memory that large ones take together. Use it only on the event loop."""

    def __init__(self) -> None:
        self._large: list[_Upload] = []  # oldest first

    @asynccontextmanager
    async def body_of(self, request: Request) -> AsyncIterator[bytearray]:
        """Reads a request's body. Raises BadRequest if it is too large, or is dropped to make room.

        uvicorn then reads on and drops the rest, so that the client gets to see the answer.
        """
        upload, chunks = _Upload(), request.stream()
        async for chunk in chunks:
            upload.body += chunk
            if len(upload.body) > SMALL_BODY:
                break
        else:
            yield upload.body
            return

        _check_size(int(request.headers.get("content-length", 0)))
        self._large.append(upload)
        try:
            await self._read_rest(upload, chunks)
            yield upload.body
        finally:
            self._large.remove(upload)

    async def _read_rest(self, upload: _Upload, chunks: AsyncIterator[bytes]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as upload.timeout:
                self._make_room()
                async for chunk in chunks:
                    upload.body += chunk
                    _check_size(len(upload.body))
                    self._make_room()
        upload.timeout = None
        if upload.dropped:
            raise BadRequest("too many large reviews are being read at once", 503)

    def _make_room(self) -> None:
        """Drops the oldest unfinished uploads until the rest fit. Those have stalled: a body takes milliseconds."""
        excess = sum(len(upload.body) for upload in self._large) - _SHARED_BYTES
        for upload in self._large:
            if excess <= 0:
                return
            if upload.timeout and not upload.dropped:
                excess -= len(upload.body)
                upload.body.clear()
                upload.timeout.reschedule(0)
                upload.dropped = True


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise BadRequest(f"the body is larger than {MAX_BODY >> 20} MiB", 413)
