"""The official SDKs, configured only by their usual variables, against the stand-in API over TLS."""

import anthropic
import openai
import pytest
from aiohttp import web

from tests.standins.llm_api import ANSWER, INPUT_TOKENS, OUTPUT_TOKENS, chat_chunk, open_stream

PROMPT = [{"role": "user", "content": "a private question"}]


@pytest.fixture
def sdks(monkeypatch):
    def configured(task):
        for provider in ("openai", "anthropic"):
            monkeypatch.setenv(f"{provider.upper()}_BASE_URL", f"{task.broker.url}/llm/{provider}")
            monkeypatch.setenv(f"{provider.upper()}_API_KEY", task.token)
        monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
        monkeypatch.setenv("no_proxy", "*")
        return openai.OpenAI(max_retries=0), anthropic.Anthropic(max_retries=0)

    return configured


def chat(gpt, _):
    return gpt.chat.completions.create(model="small", messages=PROMPT).choices[0].message.content


def chat_stream(gpt, _):
    chunks = gpt.chat.completions.create(model="small", messages=PROMPT, stream=True)
    return "".join(chunk.choices[0].delta.content for chunk in chunks)


def response(gpt, _):
    return gpt.responses.create(model="small", input=PROMPT).output_text


def response_stream(gpt, _):
    events = gpt.responses.create(model="small", input=PROMPT, stream=True)
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def message(_, claude):
    return claude.messages.create(model="small", messages=PROMPT, max_tokens=50).content[0].text


def beta_message(_, claude):
    return claude.beta.messages.create(model="small", messages=PROMPT, max_tokens=50).content[0].text


def message_stream(_, claude):
    with claude.messages.stream(model="small", messages=PROMPT, max_tokens=50) as stream:
        return stream.get_final_text()


@pytest.mark.parametrize(
    "ask", [chat, chat_stream, response, response_stream, message, beta_message, message_stream]
)
def test_a_call_succeeds_and_is_audited_with_its_counts(ask, sdks, task, api):
    assert ask(*sdks(task)) == ANSWER
    [record] = task.audit()
    assert record["route"] == ("anthropic" if "message" in ask.__name__ else "openai")
    assert (record["decision"], record["status"], record["model"]) == ("allow", 200, "small")
    assert (record["input_tokens"], record["output_tokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert "tokens_estimated" not in record
    assert task.token not in repr(api.received)
    written = str(record) + task.broker.stdout.read_text() + task.broker.stderr.read_text()
    assert not [secret for secret in (api.key, task.token, "private question") if secret in written]


def test_a_client_that_asks_for_usage_gets_it(sdks, task):
    chunks = sdks(task)[0].chat.completions.create(
        model="small", messages=PROMPT, stream=True, stream_options={"include_usage": True}
    )
    assert list(chunks)[-1].usage.completion_tokens == OUTPUT_TOKENS


def test_models_and_embeddings_work_but_files_do_not(sdks, task):
    gpt, claude = sdks(task)
    assert [model.id for client in (gpt, claude) for model in client.models.list()] == ["small", "small"]
    assert gpt.embeddings.create(model="small", input="x").data[0].embedding == [0.5]
    with pytest.raises(openai.PermissionDeniedError, match="allow_paths"):
        gpt.files.list()
    with pytest.raises(anthropic.PermissionDeniedError, match="allow_paths"):
        claude.messages.batches.list()


def test_refusals_have_each_providers_shape(sdks, new_task):
    clients = sdks(new_task(llm_models=["large"]))
    with pytest.raises(openai.PermissionDeniedError) as refused:
        chat(*clients)
    assert (
        refused.value.body["message"] == "Sandgate: model not allowed: 'small' is not in llm_models (large)"
    )
    with pytest.raises(anthropic.PermissionDeniedError, match="not in llm_models") as refused:
        message(*clients)
    assert (refused.value.body["type"], refused.value.body["error"]["type"]) == ("error", "permission_error")


def test_the_token_dies_with_its_task(sdks, task):
    clients = sdks(task)
    assert chat(*clients) == ANSWER
    task.broker.revoke(task.id)
    with pytest.raises(openai.AuthenticationError, match="no valid task token"):
        chat(*clients)


def test_a_provider_error_comes_through_unchanged(sdks, task, api):
    async def overloaded(_):
        return web.Response(
            status=429, body=b'{"error": {"message":  "slow"}}', headers={"Retry-After": "17"}
        )

    api.script = overloaded
    with pytest.raises(openai.RateLimitError) as refused:
        chat(*sdks(task))
    assert refused.value.response.content == b'{"error": {"message":  "slow"}}'
    assert refused.value.response.headers["retry-after"] == "17"
    assert "input_tokens" not in task.audit()[0]


def test_a_reset_in_mid_stream_is_an_error(sdks, task, api):
    async def reset(request):
        stream = await open_stream(request)
        await stream.write(chat_chunk("Hel"))
        request.transport.close()
        return stream

    api.script = reset
    with pytest.raises(openai.APIConnectionError):
        chat_stream(*sdks(task))
