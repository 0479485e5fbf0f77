"""Serves /llm/<route>/…"""

from time import monotonic
from typing import Any

from sandgate.egress.http.documents import Hold, serialise
from sandgate.egress.http.refusal import Headers, Refusal, quoted
from sandgate.egress.keys.headers import JSON_TYPE, as_json, header, without_logins
from sandgate.egress.keys.route import MAX_NAME_CHARACTERS, Filter, Reader, UrlRoute
from sandgate.egress.llm import requests
from sandgate.egress.llm.presets import PRESETS
from sandgate.egress.llm.settings import LlmSettings
from sandgate.egress.llm.usage import BYTES_PER_TOKEN, BodyMeter, EventMeter, Usage
from sandgate.egress.rules.paths import PathRules, stays_below_base
from sandgate.egress.rules.targets import RouteTarget
from sandgate.egress.state import Task
from sandgate.egress.state.caps import Caps, TaskCaps, Ticket
from sandgate.egress.state.vault import Vault
from sandgate.egress.steps import Bytes, Steps

USUAL_OUTPUT_TOKENS = 4096
_BILLED_BY_TOKEN = ("/completions", "/messages", "/responses", "/compact", "/embeddings")
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def provider_error(refusal: Refusal, headers: Headers, preset: str | None) -> bytes:
    kind = _ERROR_TYPES.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
    error = {"type": kind, "message": str(refusal)}
    if preset == "anthropic" or (preset is None and header(headers, b"anthropic-version")):
        return serialise({"type": "error", "error": error})
    return serialise({"error": error | {"param": None, "code": "sandgate_refused"}})


class LlmRoute(UrlRoute):
    kind = "llm"

    def __init__(self, name: str, settings: LlmSettings, vault: Vault, caps: Caps) -> None:
        super().__init__(name, settings, vault)
        self.settings = settings
        self.base = self.base_path.rstrip("/")
        self.caps = caps
        self.preset = settings.preset
        self.preset_paths = PathRules(PRESETS[settings.preset].paths)
        self._paths = PathRules((*PRESETS[settings.preset].paths, *settings.allow_paths))

    def objection(self, target: RouteTarget) -> Refusal | None:
        method, path = target.method, target.path
        if not stays_below_base(path):
            return Refusal(400, "the path could leave the route", quoted(path))
        if not self._paths.allow(method, path):
            advice = f"{method} {quoted(path)}; an operator can add it to the route's allow_paths"
            return Refusal(403, "path not allowed", advice)
        return None

    def reader(self, task: Task, token: bytes, target: RouteTarget, headers: Headers) -> Reader:
        return LlmReader(self, task, token, target, headers)

    def explain(self, refusal: Refusal, headers: Headers) -> tuple[Headers, bytes]:
        return [JSON_TYPE], provider_error(refusal, headers, self.preset)


class LlmReader(Reader):
    """One request, from its body to its bill."""

    _model: str | None = None
    _claim: tuple[TaskCaps, Ticket] | None = None
    _usage: Usage | None = None  # from when a POST may go
    _output_limit: int | None = None
    _request_bytes = 0
    _hide_usage = False

    def __init__(
        self, route: LlmRoute, task: Task, token: bytes, target: RouteTarget, headers: Headers
    ) -> None:
        Reader.__init__(self, route.credential, task, token, target, headers)
        self._route = route
        self._billed = target.method == "POST" and target.path.endswith(_BILLED_BY_TOKEN)
        # Providers read an inference request as JSON whatever type it declares.
        self.needs_body = (
            self._billed
            or (header(headers, b"content-type") or b"json").partition(b";")[0].strip()[-4:].lower()
            == b"json"
            or route.preset_paths.allow("POST", target.path)
        )

    def read(self, body: Bytes | None, hold: Hold) -> Steps[list[Bytes]]:
        task, (_, _, _, method, path, query, *_) = self.task, self.target
        pieces: list[Bytes] = [body] if body else []
        if body and self.needs_body:
            self.headers = as_json(self.headers)
            pieces = yield from self._checked((yield from requests.parse_request(body, hold)), body, hold)
        elif body is None or body or self._billed:
            yield from self._checked({}, b"", hold)
        if task.max_total_tokens is not None or task.requests_per_minute is not None:
            yield from self._keep_to_caps()
        if query or self._route.base_query:
            token, pairs = self.token.decode(), (self._route.base_query, *without_logins(query).split("&"))
            query = "&".join(pair for pair in pairs if pair and token not in pair)
        self.path = (self._route.base + path + (f"?{query}" if query else "")).encode("latin-1")
        if method == "POST":
            self._usage, self._sent_at = Usage(), monotonic()
        return pieces

    def _checked(self, request: dict[str, Any], body: Bytes, hold: Hold) -> Steps[list[Bytes]]:
        """The body to send, if the task may send it."""
        task, path = self.task, self.target.path
        if isinstance(model := request.get("model"), str):
            self._model = model[:MAX_NAME_CHARACTERS]
        if task.llm_models is not None:
            yield from requests.check_models(request, path, self.target.query, task.llm_models)
        if task.max_total_tokens is not None:
            requests.check_countable(request)
        hosts = None if self._route.settings.allow_provider_fetch else task.hosts
        yield from requests.check_provider_uses(request, task.llm_models, hosts)
        self._request_bytes = len(body)
        self._output_limit = 0 if path.endswith("/embeddings") else requests.output_limit(request)
        streams = request.get("stream") is True and path.endswith("/completions")
        if streams and (asking := (yield from requests.asking_for_usage(request, body, hold))):
            self._hide_usage = True
            return asking
        return [body]

    def _keep_to_caps(self) -> Steps[None]:
        tokens = None
        if self.task.max_total_tokens is not None and self.target.method != "GET":
            # A provider ignores a limit under a name that it does not know, so a low one proves nothing.
            output = 0 if self._output_limit == 0 else max(self._output_limit or 0, USUAL_OUTPUT_TOKENS)
            tokens = self._request_bytes // BYTES_PER_TOKEN + output
        elif self.task.requests_per_minute is None:
            return
        caps = self._route.caps.of(self.task)
        ticket = caps.take(tokens)
        self._claim = caps, ticket
        if ticket.answer == "wait":
            yield ticket.answered
        if isinstance(refusal := ticket.answer, Refusal):
            self._claim = None
            raise refusal

    def filter_reply(self, status: int, headers: Headers, is_stream: bool, hold: Hold) -> Filter | None:
        if self._usage is None:
            return None
        self._billed &= status < 300
        return EventMeter(self._usage, self._hide_usage) if is_stream else BodyMeter(self._usage)

    def is_allowed(self) -> bool:
        return self._model is None or self.task.llm_models is None or self._model in self.task.llm_models

    def end(self, unreached: bool) -> dict[str, Any]:
        fields: dict[str, Any] = {} if self._model is None else {"model": self.for_audit(self._model)}
        usage, spent = self._usage, 0
        if usage and (usage.final or (self._billed and not unreached)):
            tokens = (
                usage.reported()
                if usage.final
                else usage.estimate(self._request_bytes, monotonic() - self._sent_at, self._output_limit)
            )
            spent = self.task.add_tokens(tokens.input + tokens.output)
            fields["input_tokens"], fields["output_tokens"] = tokens.input, tokens.output
            if tokens.estimated:
                fields["tokens_estimated"] = True
        if self._claim:
            self._claim[0].give_back(self._claim[1], spent)
        return fields
