"""Serves /llm/<route>/…"""

from math import ceil
from time import monotonic
from typing import Any

from sandgate.egress.exchange import Exchange, Reply, UpstreamError
from sandgate.egress.routes import llm_request
from sandgate.egress.routes.budgets import Bodies, TokenHolds
from sandgate.egress.routes.config import LlmRoute
from sandgate.egress.routes.fetches import check_fetches
from sandgate.egress.routes.headers import as_json, header, is_event_stream
from sandgate.egress.routes.keys import Key
from sandgate.egress.routes.paths import PathRules, stays_below_base
from sandgate.egress.routes.presets import PRESETS
from sandgate.egress.routes.reach import reach_of
from sandgate.egress.routes.refusal import Refusal, quoted
from sandgate.egress.routes.relay import relay
from sandgate.egress.routes.upstream import Call, Upstream
from sandgate.egress.routes.usage import BYTES_PER_TOKEN, BodyMeter, EventMeter, Usage
from sandgate.egress.state import Task

USUAL_OUTPUT_TOKENS = 4096
_BILLED_BY_TOKEN = ("/completions", "/messages", "/responses", "/compact", "/embeddings")


class Llm:
    def __init__(self, name: str, route: LlmRoute, bodies: Bodies, holds: TokenHolds) -> None:
        self.name = name
        self.route = route
        self.upstream = Upstream(f"llm.{name}", route)
        self.bodies = bodies
        self.holds = holds
        self.preset_paths = PathRules(PRESETS[route.preset].paths)
        self._added_paths = PathRules(route.allow_paths)

    def allows(self, task: Task, exchange: Exchange) -> bool:
        model = exchange.details.get("model")
        return self.name in task.llm and (
            model is None or task.llm_models is None or model in task.llm_models
        )

    async def serve(self, call: Call) -> None:
        method = call.exchange.method
        if not stays_below_base(call.path):
            raise Refusal(400, "the path could leave the route", quoted(call.path))
        if not (self.preset_paths.allow(method, call.path) or self._added_paths.allow(method, call.path)):
            advice = f"{method} {quoted(call.path)}; an operator can add it to the route's allow_paths"
            raise Refusal(403, "path not allowed", advice)
        await LlmCall(self, call, self.upstream.key()).run()


class LlmCall:
    """One request, from its body to its bill."""

    __slots__ = (
        "_billed",
        "_call",
        "_held",
        "_hide_usage",
        "_key",
        "_llm",
        "_output_limit",
        "_request_bytes",
        "_sent_at",
    )

    def __init__(self, llm: Llm, call: Call, key: Key) -> None:
        self._llm = llm
        self._call = call
        self._key = key
        self._billed = call.exchange.method == "POST" and call.path.endswith(_BILLED_BY_TOKEN)
        self._hide_usage = False
        self._held = 0
        self._request_bytes = 0
        self._output_limit: int | None = None
        self._sent_at: float | None = None

    async def run(self) -> None:
        usage = Usage()
        try:
            reply = await self._llm.bodies.read(self._call, self._send)
            self._billed &= reply.status < 300
            meter = (
                EventMeter(usage, self._hide_usage) if is_event_stream(reply.headers) else BodyMeter(usage)
            )
            await relay(self._call.exchange, reply, reply.headers, self._key.mask, meter)
        finally:
            self._settle(usage)

    async def _send(self, body: bytes) -> Reply:
        call, upstream = self._call, self._llm.upstream
        headers = call.exchange.headers
        if body and self._expects_json():
            headers = as_json(headers)
            body = self._checked(llm_request.parse_request(body), body)
        elif body or self._billed:
            self._checked({}, body)
        await self._take_turn()
        token = call.token.decode()
        query = "&".join(
            pair for pair in (upstream.query, *call.query.split("&")) if pair and token not in pair
        )
        target = upstream.path.rstrip("/") + call.path + (f"?{query}" if query else "")
        self._sent_at = monotonic()
        try:
            return await upstream.send(call, self._key, target.encode("latin-1"), headers, body)
        except UpstreamError:
            self._billed = False
            raise

    def _expects_json(self) -> bool:
        """Providers read an inference request as JSON whatever type it declares."""
        declared = (header(self._call.exchange.headers, b"content-type") or b"json").partition(b";")[0]
        inference = self._billed or self._llm.preset_paths.allow("POST", self._call.path)
        return inference or declared.strip().lower().endswith(b"json")

    def _checked(self, request: dict[str, Any], body: bytes) -> bytes:
        """The body to send, if the task may send it."""
        call, task = self._call, self._call.task
        if isinstance(model := request.get("model"), str):
            call.exchange.details["model"] = model
        reach = reach_of(request)
        if task.llm_models is not None:
            llm_request.check_models(request, reach, call.path, call.query, task.llm_models)
        if task.max_total_tokens is not None:
            llm_request.check_countable(request)
        if not self._llm.route.allow_provider_fetch:
            check_fetches(reach, task.hosts)
        self._request_bytes = len(body)
        self._output_limit = 0 if call.path.endswith("/embeddings") else llm_request.output_limit(request)
        if call.path.endswith("/completions") and (asking := llm_request.asking_for_usage(request, body)):
            self._hide_usage = True
            return asking
        return body

    async def _take_turn(self) -> None:
        task = self._call.task
        if task.max_total_tokens is not None and self._call.exchange.method != "GET":
            # A provider ignores a limit under a name that it does not know, so a low one proves nothing.
            output = 0 if self._output_limit == 0 else max(self._output_limit or 0, USUAL_OUTPUT_TOKENS)
            tokens = self._request_bytes // BYTES_PER_TOKEN + output
            await self._llm.holds.take(task, tokens)
            self._held = tokens
        if wait := task.admit_request():
            limit = f"requests_per_minute is {task.requests_per_minute}"
            raise Refusal(429, "request rate cap reached", limit, [(b"retry-after", b"%d" % ceil(wait))])

    def _settle(self, usage: Usage) -> None:
        exchange, task = self._call.exchange, self._call.task
        if self._sent_at is not None and (usage.final or self._billed) and exchange.method == "POST":
            seconds = monotonic() - self._sent_at
            tokens = (
                usage.reported()
                if usage.final
                else usage.estimate(self._request_bytes, seconds, self._output_limit)
            )
            task.add_tokens(tokens.input + tokens.output)
            exchange.details.update(input_tokens=tokens.input, output_tokens=tokens.output)
            if tokens.estimated:
                exchange.details["tokens_estimated"] = True
        if self._held:
            self._llm.holds.release(task, self._held)
