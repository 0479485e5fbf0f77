from types import SimpleNamespace

import pytest

from sandgate.contract.hosts import HostRules
from sandgate.egress.llm.route import LlmRoute
from sandgate.egress.llm.settings import LlmSettings
from sandgate.egress.mcp.route import McpRoute
from sandgate.egress.mcp.settings import McpSettings
from sandgate.egress.rules.decision import decide
from sandgate.egress.rules.targets import Announcement, parse_connect, parse_route, parse_url

HOSTS = HostRules(["example.com", "*.example.org:22"])
TASK = SimpleNamespace(id="t", llm=("chat",), mcp=("docs",), lists=lambda to: HOSTS.allows(to.host, to.port))
LLM = LlmRoute("chat", LlmSettings(upstream="https://llm.example.com"), caps=None)
MCP = McpRoute("docs", McpSettings(upstream="https://mcp.example.com"))
ROUTES = {("llm", "chat"): LLM, ("llm", "docs"): LLM, ("mcp", "docs"): MCP}


def target_of(line):
    method, target = line.encode().split()
    if method == b"CONNECT":
        return parse_connect(target)
    if target == b"/broker/arrival":
        return Announcement()
    return parse_route(method, target, ROUTES) if target.startswith(b"/") else parse_url(target)[0]


@pytest.mark.parametrize(
    ("task", "line", "circumstances", "status", "reason"),
    [
        (TASK, "GET http://Example.com./a", {}, None, "listed"),
        (TASK, "CONNECT example.com:443", {}, None, "listed"),
        (TASK, "CONNECT git.example.org:22", {}, None, "listed"),
        (TASK, "CONNECT example.com:22", {}, 403, "not listed"),
        (TASK, "GET https://llm.example.com/", {}, 403, "not listed"),
        (TASK, "POST /llm/chat/v1/messages?beta=true", {}, None, "route allowed"),
        (TASK, "POST /llm/docs/v1/messages", {}, 403, "route not allowed"),
        (TASK, "POST /mcp/chat", {}, 404, "no such route"),
        (TASK, "GET /llm/chat/files", {}, 403, "path not allowed"),
        (TASK, "GET /llm/chat/models/../files", {}, 400, "the path could leave the route"),
        pytest.param(TASK, "GET /llm/chat/models?" + "a" * 9000, {}, 414, "the URL is too long", id="long"),
        (TASK, "POST /mcp/docs", {}, None, "route allowed"),
        (TASK, "PUT /mcp/docs", {}, 405, "method not allowed"),
        (TASK, "POST /mcp/docs/more", {}, 404, "no such path"),
        (TASK, "POST /broker/arrival", {}, None, "arrival"),
        (None, "GET http://example.com/", {}, 407, "no identity"),
        (None, "POST /llm/absent/messages", {}, 401, "no valid task token"),
        (None, "POST /broker/arrival", {}, 401, "no identity"),
        (TASK, "CONNECT example.com:443", {"exceeded": "connection limit"}, 429, "connection limit"),
        (TASK, "POST /mcp/docs", {"exceeded": "memory limit"}, 429, "memory limit"),
        (TASK, "POST /mcp/docs", {"unavailable": "why", "exceeded": "memory limit"}, 503, "unavailable"),
        (None, "GET http://example.com/", {"unavailable": "why"}, 503, "unavailable"),
    ],
)
def test_the_decision(task, line, circumstances, status, reason):
    decision = decide(task, target_of(line), **circumstances)
    assert (decision.verdict, decision.reason) == ("deny" if status else "allow", reason)
    assert (decision.refusal and decision.refusal.status) == status
