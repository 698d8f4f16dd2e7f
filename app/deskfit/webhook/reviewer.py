"""Fetches what a review needs, runs the engine on the event loop or the worker, and answers if it fails."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import monotonic, time
from typing import TypeVar

from deskfit.admission.mutate import mutate
from deskfit.admission.reviews import Decision, wanted_profile, wanted_target
from deskfit.admission.validate import validate
from deskfit.engine.engine import Engine
from deskfit.kube.cache_lock import Busy, CacheLock
from deskfit.kube.lookups import LookupFailed, Lookups
from deskfit.logs import stack
from deskfit.model.fields import InvalidObject, Json, descend
from deskfit.model.kinds import PROFILE
from deskfit.model.storage import claim_names
from deskfit.solver.budget import QUICK_STEPS, OutOfBudget, StepBudget
from deskfit.webhook.claim_templates import ClaimTemplates, refusal
from deskfit.webhook.fairness import LONGEST_QUEUE, FairQueue
from deskfit.webhook.metrics import Metrics
from deskfit.webhook.wire import MUTATE, VALIDATE, BadRequest, read_review, write_review

log = logging.getLogger(__name__)

T = TypeVar("T")

_LARGE_BODY = 128 << 10  # merely reading this many terms takes long, and no budget counts that
_PATIENCE = 3.0  # seconds to wait in one queue; the API server gives up after 10
_LONGEST_CHOICE = 4.0  # seconds, in all queues together
_CLAIM_PAUSES = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16)  # seconds
_LONGEST_QUEUE_OF_LARGE = 4  # for one namespace; they are held in memory meanwhile, parsed
_LONGEST_FIELD = 253


class Reviewer:
    """Answers AdmissionReviews. Use it only on the event loop. `engine` may be replaced between requests."""

    def __init__(
        self,
        engine: Engine,
        lock: CacheLock,
        metrics: Metrics,
        lookups: Lookups | None = None,
        templates: ClaimTemplates | None = None,
    ) -> None:
        self.engine = engine
        self._lock = lock
        self._metrics = metrics
        self._lookups = lookups
        self._templates = templates  # None if it may not create any
        self._loop_queue = FairQueue()
        self._lookup_queue = FairQueue()
        self._worker_queue = FairQueue()

    async def review(self, path: str, body: bytes | bytearray) -> bytes:
        """Parses an AdmissionReview, and returns the encoded response. Raises BadRequest."""
        if len(body) <= _LARGE_BODY:
            return await self.answer(path, read_review(body), len(body))
        try:
            # The namespace is known only after parsing, so all large bodies share one turn.
            request = await self._loop_queue.compute("parsing", partial(read_review, body), _PATIENCE)
        except Busy:
            raise BadRequest("too many large reviews are being read at once", 503) from None
        return await self.answer(path, request, len(body))

    async def answer(self, path: str, request: Json, size: int) -> bytes:
        try:
            decision = await (self._mutate if path == MUTATE else self._validate)(request, size > _LARGE_BODY)
            if decision.allowed:
                decision = await self._with_claim_template(path, request, decision)
            answer = write_review(request["uid"], decision)
        except Exception as error:
            decision = self._fail(path, request, error)
            answer = write_review(request["uid"], decision)
        self._metrics.decided(path, decision)
        if not decision.allowed or "would-deny" in decision.audit or "exempt" in decision.audit:
            _log_decision(path, request, decision)
        return answer

    async def _mutate(self, request: Json, large: bool) -> Decision:
        await self._look_up(request)
        if self._lookups and not large:
            await self._await_claims(request)

        def decide(budget: StepBudget) -> Decision:
            return mutate(self.engine.context(budget, time()), self.engine.holds, request, now=monotonic())

        try:
            async with asyncio.timeout(_LONGEST_CHOICE):
                return await self._decide(MUTATE, request, decide, large=large)
        except (Busy, TimeoutError):
            self._metrics.error("overload")
        # Without a look at free room, the Pod gets the default choice. That takes little, and `reseat` corrects it.
        blind = replace(self.engine.context(), blind="deskfit is too busy")
        by_default = partial(mutate, blind, self.engine.holds, request)
        return await self._loop_queue.compute("large", by_default, _PATIENCE) if large else by_default()

    async def _validate(self, request: Json, large: bool) -> Decision:
        related: Sequence[Json] = ()
        failed = False
        try:
            await self._look_up(request)
            related = await self._related(request)
        except LookupFailed:
            self._metrics.error("lookup")
            failed = True

        def decide(budget: StepBudget) -> Decision:
            return validate(self.engine.context(budget), request, related=related, lookup_failed=failed)

        return await self._decide(VALIDATE, request, decide, large=large or len(related) > 1)

    async def _decide(
        self, path: str, request: Json, decide: Callable[[StepBudget], Decision], *, large: bool
    ) -> Decision:
        """Runs `decide` on the event loop if that is quick, and otherwise on the worker."""
        # A namespace's Pods, which fail closed, do not queue behind its workloads.
        tenant = (path, request.get("namespace"))
        on_loop = partial(self._loop_queue.compute, tenant, patience=_PATIENCE)
        if large:
            return await self._on_worker(tenant, partial(decide, StepBudget()), _LONGEST_QUEUE_OF_LARGE)
        with suppress(OutOfBudget):
            return await on_loop(partial(decide, StepBudget(QUICK_STEPS, impatient=True)))
        with suppress(Busy):
            return await self._on_worker(tenant, partial(decide, StepBudget()))
        # A small budget that runs out gives wider bounds or the default GPU, never a wrong denial.
        self._metrics.error("overload")
        return await on_loop(partial(decide, StepBudget(QUICK_STEPS)))

    async def _with_claim_template(self, path: str, request: Json, decision: Decision) -> Decision:
        if self._templates is None:
            return refusal(self.engine, request, mutating=path == MUTATE) or decision
        if path == MUTATE:
            lacking = partial(self._templates.lacking, self.engine, request, decision)
            await self._supply(request, lacking, self._templates.create)
        return decision

    async def _on_worker(self, tenant: Hashable, work: Callable[[], T], longest: int = LONGEST_QUEUE) -> T:
        read = partial(self._lock.read, work, patience=_PATIENCE)
        return await self._worker_queue.wait_for(tenant, read, _PATIENCE, longest)

    async def _ask_api_server(self, request: Json, lookup: Callable[[], Awaitable[T]]) -> T:
        return await self._lookup_queue.wait_for(request.get("namespace"), lookup, _PATIENCE)

    async def _supply(
        self, request: Json, lacking: Callable[[], T | None], get: Callable[[T], Awaitable[None]]
    ) -> None:
        """Gets what `lacking` names. It asks again on its turn, as an earlier review of a burst may have got it."""

        async def get_if_still_lacking() -> None:
            if wanted := lacking():
                await get(wanted)

        if lacking():
            await self._ask_api_server(request, get_if_still_lacking)

    async def _look_up(self, request: Json) -> None:
        """Fetches the request's namespace and profile if they are too new to be in the view."""
        if not self._lookups:
            return
        namespace = request.get("namespace")
        if namespace and namespace not in self.engine.fleet.namespaces:
            await self._lookups.namespace(namespace)
        await self._supply(request, partial(wanted_profile, self.engine.profiles, request), self._lookups.profile)

    async def _await_claims(self, request: Json) -> None:
        """Lets the watch deliver a claim that was made just before its Pod. It decides which nodes have a seat."""
        with suppress(InvalidObject):
            names = set(claim_names(descend(request, "object", "spec"), ()))
            for pause in _CLAIM_PAUSES if request.get("operation") == "CREATE" else ():
                known = self.engine.fleet.claims.get(str(request.get("namespace")), {})
                if self.engine.blind or names <= known.keys():
                    return
                await asyncio.sleep(pause)

    async def _related(self, request: Json) -> Sequence[Json]:
        """The workload that is being scaled, or those that use the profile that is being changed."""
        if not (lookups := self._lookups):
            return ()
        if target := wanted_target(request):
            # A Scale carries its parent's resourceVersion; an autoscaler's own never equals its target's.
            version = descend(request, "oldObject", "metadata").get("resourceVersion")
            found = await self._ask_api_server(request, partial(lookups.target, *target, version))
            if not found:
                return ()
            await self._supply(
                request, partial(wanted_profile, self.engine.profiles, {"object": found}), lookups.profile
            )
            return [found]
        if descend(request, "kind").get("kind") == PROFILE.name and request.get("oldObject"):
            return await self._on_worker(PROFILE, partial(lookups.view.workloads.using, request.get("name") or ""))
        return ()

    def _fail(self, path: str, request: Json, error: Exception) -> Decision:
        """Answers a review that failed: denies a new Pod at mutation, and allows all else with a warning.

        A desktop admitted without its GPU cannot be repaired, whereas a workload that went unjudged merely waits.
        """
        if isinstance(error, LookupFailed):
            cause, reason = "lookup", str(error)
        elif isinstance(error, Busy):
            cause, reason = "overload", "it is too busy"
        elif isinstance(error, InvalidObject):
            cause, reason = "bad-request", str(error)
        elif isinstance(error, RecursionError):
            cause, reason = "bad-request", "it is nested too deeply"
        else:
            cause, reason = "internal", f"internal error ({type(error).__name__} at {stack(error)[-1]})"
        self._metrics.error(cause)
        fields = {"fields": _describe(path, request) | {"cause": cause}}
        log.error("could not decide", extra=fields, exc_info=error if cause == "internal" else None)
        if path == MUTATE and request.get("operation") != "UPDATE":
            return Decision(False, f"deskfit cannot apply this Pod's profile: {reason}")
        return Decision(True, warnings=(f"deskfit did not check this: {reason}",))


def _describe(path: str, request: Json) -> Json:
    fields = {key: request.get(key) for key in ("uid", "operation", "namespace", "name")}
    fields |= {"path": path, "kind": (request.get("kind") or {}).get("kind")}
    return {key: value[:_LONGEST_FIELD] for key, value in fields.items() if value and isinstance(value, str)}


def _log_decision(path: str, request: Json, decision: Decision) -> None:
    fields = _describe(path, request)
    if judgement := decision.judgement:
        fields |= {"verdict": judgement.verdict, "rules": [finding.rule for finding in judgement.findings]}
    elif rules := decision.audit.get("rules"):
        fields["rules"] = rules.split(",")
    log.info("allowed despite findings" if decision.allowed else "denied", extra={"fields": fields})
