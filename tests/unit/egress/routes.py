"""Fixtures for the tests of routes."""

import asyncio
import threading
from uuid import uuid4

import httpx
import pytest
import trustme

from tests.standins.llm_api import LlmApi
from tests.unit.egress.running import running_broker

KEY = "sk-provider/0123456789+abcdefghij"


class Task:
    """A task of the broker's, and an HTTP client that holds its token."""

    def __init__(self, broker, **policy):
        self.broker = broker
        self.id = uuid4().hex
        self.token = broker.allow(self.id, **policy)
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=broker.url, headers=self.headers, trust_env=False, timeout=60)

    def chat(self, route="openai", headers=None, **members):
        body = {"model": "small", "messages": []} | members
        return self.http.post(f"/llm/{route}/chat/completions", json=body, headers=headers)

    def stream(self, headers=None, **members):
        body = {"model": "small", "messages": [], "stream": True} | members
        return self.http.stream("POST", "/llm/openai/chat/completions", json=body, headers=headers)

    def audit(self, at_least=1):
        return self.broker.audit(self.id, at_least)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A folder with ca.pem, and server.pem for 127.0.0.1."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return folder


@pytest.fixture(scope="module")
def key_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "key"
    path.write_text(KEY + "\n")
    return path


@pytest.fixture(scope="module")
def running_api(certificates):
    api, loop = LlmApi(KEY), asyncio.new_event_loop()
    loop.run_until_complete(api.start(certificate=certificates / "server.pem"))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield api
    asyncio.run_coroutine_threadsafe(api.stop(), loop).result(30)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def api(running_api, key_file):
    key_file.write_text(KEY + "\n")
    running_api.key, running_api.script, running_api.received = KEY, None, []
    return running_api


@pytest.fixture(scope="module")
def llm_routes(running_api, certificates, key_file):
    origin = f"https://127.0.0.1:{running_api.port}"
    common = {"key_file": key_file, "ca_file": certificates / "ca.pem"}
    openai = common | {"preset": "openai", "upstream": f"{origin}/v1"}
    more_paths = ["GET /files", "POST /audio/*", "POST /models/*", "POST /deployments/**"]
    return {
        "openai": openai,
        "anthropic": common | {"preset": "anthropic", "upstream": origin},
        "bare": common | {"upstream": origin, "header": "Authorization", "prefix": "Bearer "},
        "wide": openai | {"allow_paths": more_paths, "allow_provider_fetch": True},
        "gemini": common | {"preset": "gemini", "upstream": origin, "allow_paths": ["POST /upload/*/files"]},
        "azure": common | {"preset": "azure", "upstream": origin},
        "bedrock": common | {"preset": "bedrock", "upstream": origin},
        "read-only": openai | {"allow_paths": ["!POST /**"]},
        "any": openai | {"allow_paths": ["/**"]},
        "untrusted": openai | {"ca_file": None},
        "misnamed": openai | {"upstream": f"https://localhost:{running_api.port}/v1"},
    }


@pytest.fixture(scope="module")
def broker(tmp_path_factory, llm_routes):
    with running_broker(tmp_path_factory.mktemp("broker"), llm=llm_routes) as broker:
        yield broker


@pytest.fixture
def task_defaults(llm_routes, api):
    return {"llm": list(llm_routes)}


@pytest.fixture
def new_task(broker, task_defaults):
    tasks = []

    def create(**policy):
        tasks.append(Task(broker, **task_defaults | policy))
        return tasks[-1]

    yield create
    for task in tasks:
        task.http.close()


@pytest.fixture
def task(new_task):
    return new_task()
