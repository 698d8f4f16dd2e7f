"""The HTTP side. FastAPI serves the probes and metrics; reviews are taken off before its routing and middleware."""

import asyncio
from collections.abc import Awaitable, Callable
from time import perf_counter

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import Lifespan, Message, Receive, Scope, Send

from deskfit.webhook.metrics import Metrics
from deskfit.webhook.reviewer import Reviewer
from deskfit.webhook.wire import MAX_BODY, PATHS, BadRequest, read_review

_MOST_BUFFERED = 8 * MAX_BODY  # over all requests that are being read or answered
_READ_SECONDS = 30  # the longest that an API server waits for a webhook
_JSON = (b"content-type", b"application/json")


class _Disconnected(Exception):
    pass


def build_app(
    reviewer: Reviewer,
    metrics: Metrics,
    why_unready: Callable[[], str | None],
    lifespan: Lifespan[FastAPI] | None = None,
) -> Callable[[Scope, Receive, Send], Awaitable[None]]:
    probes = FastAPI(openapi_url=None, lifespan=lifespan)

    @probes.get("/healthz")
    async def healthz() -> Response:
        return PlainTextResponse("ok\n")

    @probes.get("/readyz")
    async def readyz() -> Response:
        reason = why_unready()
        return PlainTextResponse(f"{reason or 'ok'}\n", 503 if reason else 200)

    @probes.get("/metrics")
    async def export() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return _Reviews(reviewer, metrics, probes)


class _Reviews:
    def __init__(self, reviewer: Reviewer, metrics: Metrics, others: FastAPI) -> None:
        self._reviewer = reviewer
        self._metrics = metrics
        self._others = others
        self._buffered = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path")
        if path not in PATHS:
            return await self._others(scope, receive, send)
        started, body = perf_counter(), bytearray()
        status, headers = 200, [_JSON]
        try:
            if scope["method"] != "POST":
                headers.append((b"allow", b"POST"))
                raise BadRequest(f"{path} takes an AdmissionReview by POST", 405)
            if self._take(await receive(), body):
                await self._read_rest(scope, receive, body)
            answer = await self._reviewer.answer(path, read_review(body), len(body))
        except BadRequest as error:
            self._metrics.error("overload" if error.status == 503 else "bad-request")
            status, answer = error.status, error.to_json()
        except _Disconnected:
            return None
        finally:
            self._buffered -= len(body)
        headers.append((b"content-length", b"%d" % len(answer)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": answer})
        return self._metrics.answered(path, perf_counter() - started)

    def _take(self, message: Message, body: bytearray) -> bool:
        """Adds a part to the body, and says whether more will follow."""
        if message["type"] != "http.request":
            raise _Disconnected
        body += message["body"]
        self._buffered += len(message["body"])
        _check_size(len(body))
        return bool(message["more_body"])

    async def _read_rest(self, scope: Scope, receive: Receive, body: bytearray) -> None:
        """After a refusal, uvicorn reads on and drops the rest, so that the client gets to see the answer."""
        _check_size(int(dict(scope["headers"]).get(b"content-length", 0)))
        try:
            async with asyncio.timeout(_READ_SECONDS):
                while self._take(await receive(), body):
                    if self._buffered > _MOST_BUFFERED:
                        raise BadRequest("too many large reviews are being read at once", 503)
        except TimeoutError:
            raise BadRequest(f"the body did not arrive within {_READ_SECONDS} seconds", 408) from None


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise BadRequest(f"the body is larger than {MAX_BODY >> 20} MiB", 413)
