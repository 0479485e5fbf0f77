"""A credential's rules, and the readers of its requests."""

import re
from functools import lru_cache
from typing import Any

from sandgate.egress.http.documents import Hold, serialise
from sandgate.egress.http.refusal import Headers, Refusal, quoted
from sandgate.egress.keys.headers import JSON_TYPE, as_json, header, without_logins
from sandgate.egress.keys.route import Filter, HostsRoute, Reader
from sandgate.egress.rest.git import Push, PushRules
from sandgate.egress.rest.members import HiddenMembers, checked_body
from sandgate.egress.rest.settings import RestSettings
from sandgate.egress.rules.request_rules import RequestRules, decoded, readings
from sandgate.egress.rules.targets import RouteTarget
from sandgate.egress.state import Task
from sandgate.egress.state.vault import Vault
from sandgate.egress.steps import Bytes, Steps

MAX_AUDITED_REFS = 8
_GIT_RULES = ("GET /{repository}{,.git}/info/refs", "POST /{repository}{,.git}/git-{upload,receive}-pack")


class RestRoute(HostsRoute):
    def __init__(self, name: str, settings: RestSettings, vault: Vault) -> None:
        self.rules = preset = settings.rules
        super().__init__(name, settings, vault, settings.username or preset.git_user)
        writes, named = settings.access == "write", settings.repositories or settings.namespaces
        rules = preset.read + (preset.write if writes else [])
        if not named or settings.github_app:
            rules += preset.unconfined
        base, places = settings.base_path.rstrip("/"), named or preset.any
        lists = {"repository": places, "namespace": places}
        lists["project"] = [place.replace("/", "%2F") for place in places]
        self.preset_rules, self.git_rules = (
            RequestRules([rule.replace(" ", " " + base) for rule in each], lists, bool(preset.git_user))
            for each in (rules, _GIT_RULES if preset.git_user else ())
        )
        # Even asking to push can create a repository.
        never = [preset.never, None if writes else "git-receive-pack"]
        self._never = re.compile("|".join(filter(None, never)) or "(?!)", re.IGNORECASE | re.DOTALL)
        self.own_rules = RequestRules(settings.allow or ())
        self.push_rules = PushRules(settings.push_branches if writes else ())
        words = [preset.read_words, writes and preset.write_words, preset.git_user and self.push_rules.words]
        summary = "; ".join(each for each in words if each) + (f"; in {', '.join(named)}" if named else "")
        self._allowed = "; ".join(filter(None, [summary, *(settings.allow or ())])) or "nothing"
        self.reader_for = lru_cache(maxsize=256)(self._reader_for)

    def _reader_for(self, method: str, path: str, upgrade: bool) -> type[RestReader] | None:
        """None if the rules do not allow the request."""
        read_as = readings(path)
        is_own = self.own_rules.allow(method, read_as)
        # A WebSocket carries anything both ways, so only a rule that the operator wrote opens one.
        if upgrade:
            return RestReader if is_own else None
        is_git = self.git_rules.allow(method, read_as)
        if not (is_own or is_git or self.preset_rules.allow(method, read_as)):
            return None
        is_read = method in ("GET", "HEAD")
        if self.rules.git_user and not is_read and "git-receive-pack" in read_as[1].casefold():
            return PushReader
        if is_git:
            return GitReader
        return RestReader if is_read or is_own or self.rules.refuse is None else CheckedReader

    def objection(self, target: RouteTarget) -> Refusal | None:
        if self.reader_for(target.method, target.path, target.upgrade) and not (
            self.rules.git_user and self._never.search(decoded(f"{target.path}?{target.query}"))
        ):
            return None
        asked = f"{'a WebSocket to' if target.upgrade else target.method} {quoted(target.path)}"
        if not readings(target.path):
            return Refusal(
                403, "not in the rules", f"{asked} has '..', or escapes that servers read differently"
            )
        advice = f"{asked} is outside the rules of the credential {self.name!r}, which allows {self._allowed}"
        return Refusal(403, "not in the rules", advice)

    def reader(self, task: Task, token: bytes, target: RouteTarget, headers: Headers) -> Reader:
        reader = self.reader_for(target.method, target.path, target.upgrade)
        assert reader
        return reader(self, task, token, target, headers)

    def explain(self, refusal: Refusal, headers: Headers) -> tuple[Headers, bytes] | None:
        """gh and kubectl print `message`, and npm `error`. git prints plain text."""
        if refusal.body:
            return [], refusal.body
        if self.preset != "npm" and b"json" not in (header(headers, b"accept") or b""):
            return None
        text = f"sandgate: {refusal.detail or refusal.reason}"
        status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": refusal.status}
        return [JSON_TYPE], serialise(
            {"message": text, "error": text} | (status if self.preset == "kubernetes" else {})
        )


class RestReader(Reader):
    verbatim = True
    needs_body = False

    def __init__(
        self, route: RestRoute, task: Task, token: bytes, target: RouteTarget, headers: Headers
    ) -> None:
        Reader.__init__(self, route.credential, task, token, target, headers)
        self.route = route
        query = target.query and without_logins(target.query)
        self.path = (f"{target.path}?{query}" if query else target.path).encode("latin-1")

    def filter_reply(self, status: int, headers: Headers, is_stream: bool, hold: Hold) -> Filter | None:
        hidden = self.route.rules.hide
        is_json = hidden and b"json" in (header(headers, b"content-type") or b"")
        return HiddenMembers(hidden) if is_json else None


class CheckedReader(RestReader):
    """A write through a code host's API, whose fields could name another login, project or action."""

    needs_body = True

    def read(self, body: Bytes | None, hold: Hold) -> Steps[list[Bytes]]:
        if self.target.query:
            raise Refusal(403, "not in the rules", "send the request's fields as JSON, not in the query")
        self.headers = as_json(self.headers)
        yield
        return [checked_body(body or b"", self.route.rules.refuse or {})]


class GitReader(RestReader):
    as_password = True

    def head(self) -> bytes:
        """git sends no form, and Gitea would take a login from one."""
        self.headers = [
            (name, value)
            for name, value in self.headers
            if name.replace(b"_", b"-") != b"content-type" or value.startswith(b"application/x-git-")
        ]
        return super().head()


class PushReader(GitReader):
    needs_body = True

    def __init__(
        self, route: RestRoute, task: Task, token: bytes, target: RouteTarget, headers: Headers
    ) -> None:
        super().__init__(route, task, token, target, headers)
        self._push = Push()

    def has_enough(self, start: bytearray) -> bool:
        return self._push.read(start)

    def read(self, body: Bytes | None, hold: Hold) -> Steps[list[Bytes]]:
        self._push.check(self.route.push_rules)
        return super().read(body, hold)

    def end(self, unreached: bool) -> dict[str, Any]:
        refs = self._push.refs[:MAX_AUDITED_REFS]
        return {"refs": [self.for_audit(ref) for ref in refs]} if refs else {}
