"""Google's, Azure's and AWS's SDKs, with the variables that a sandbox gets, against the stand-in API."""

import io
import json
import os
import re
from types import SimpleNamespace

import botocore.config
import botocore.exceptions
import botocore.session
import openai
import pytest
from google import genai
from google.genai import types

from sandgate.provisioner.routes import BROKER, TOKEN, route_variables
from tests.standins.llm_api import ANSWER, INPUT_TOKENS, OUTPUT_TOKENS
from tests.unit.egress.opening import write_authority
from tests.unit.egress.running import eventually, running_broker

ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.vendor.small-v1:0"
PROMPT = [{"role": "user", "content": "a question"}]
CONVERSATION = [{"role": "user", "content": [{"text": "a question"}]}]
REFUSALS = (genai.errors.ClientError, openai.APIStatusError, botocore.exceptions.ClientError)


@pytest.fixture(scope="module")
def broker(tmp_path_factory, llm_routes):
    folder = tmp_path_factory.mktemp("broker")
    with running_broker(folder, llm=llm_routes, authority=write_authority(folder)) as broker:
        yield broker


@pytest.fixture
def sandbox(new_task, api, monkeypatch):
    def configured(**policy):
        presets = {name: name for name in ("gemini", "azure", "bedrock")}
        task = new_task(llm=list(presets), **policy)
        for name in [name for name in os.environ if re.match(r"(?i)aws_|azure_|google_|.*_proxy", name)]:
            monkeypatch.delenv(name)
        granted = SimpleNamespace(llm=list(presets), mcp=[]), SimpleNamespace(llm_presets=presets)
        for name, value in route_variables(*granted).items():
            monkeypatch.setenv(name, value.replace(BROKER, task.broker.url).replace(TOKEN, task.token))
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # botocore goes to the provider's own URL, here the stand-in's, through the proxy.
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{api.port}")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(task.broker.folder / "tls.crt"))
        monkeypatch.setenv("https_proxy", task.broker.proxy_url(task.id, task.token))
        return task

    return configured


def google():
    # Were the variable misnamed, the SDK would call the real service.
    assert genai._base_url.get_base_url(False, None).startswith("http://127.0.0.1:")
    return genai.Client()


def azure():
    return openai.AzureOpenAI(api_version="2024-10-21", max_retries=0)


def bedrock():
    once = botocore.config.Config(retries={"total_max_attempts": 1})
    client = botocore.session.Session().create_client("bedrock-runtime", "us-east-1", config=once)
    assert client.meta.endpoint_url.startswith("https://127.0.0.1:")
    return client


def generate(model, contents="a question", **config):
    with google() as client:
        return client.models.generate_content(model=model, contents=contents, config=config).text


def generate_stream(model):
    with google() as client:
        return "".join(each.text for each in client.models.generate_content_stream(model=model, contents="a"))


def chat(model):
    return azure().chat.completions.create(model=model, messages=PROMPT).choices[0].message.content


def chat_stream(model):
    chunks = azure().chat.completions.create(model=model, messages=PROMPT, stream=True)
    return "".join(chunk.choices[0].delta.content for chunk in chunks)


def response(model):
    return azure().responses.create(model=model, input=PROMPT).output_text


def converse(model):
    return bedrock().converse(modelId=model, messages=CONVERSATION)["output"]["message"]["content"][0]["text"]


def converse_stream(model):
    events = bedrock().converse_stream(modelId=model, messages=CONVERSATION)["stream"]
    return "".join(each["contentBlockDelta"]["delta"]["text"] for each in events if "metadata" not in each)


def invoke(model):
    return json.load(bedrock().invoke_model(modelId=model, body='{"prompt": "a"}')["body"])["generation"]


def invoke_stream(model):
    events = bedrock().invoke_model_with_response_stream(modelId=model, body='{"prompt": "a"}')["body"]
    return "".join(json.loads(each["chunk"]["bytes"])["generation"] for each in events)


@pytest.mark.parametrize(
    ("call", "model"),
    [
        *((call, "small") for call in (generate, generate_stream, chat, chat_stream, response)),
        *((call, ARN) for call in (converse, converse_stream, invoke, invoke_stream)),
    ],
)
def test_a_call_keeps_to_the_models_and_the_cap(call, model, sandbox, api):
    task = sandbox(llm_models=[model], max_total_tokens=INPUT_TOKENS + OUTPUT_TOKENS)
    with pytest.raises(REFUSALS, match="Sandgate: model not allowed"):
        call(model + "1")
    assert call(model) == ANSWER
    [record] = eventually(lambda: [each for each in task.audit() if "input_tokens" in each])
    assert (record["model"], record["input_tokens"], record["output_tokens"]) == (model, 11, 7)
    assert "tokens_estimated" not in record
    with pytest.raises(REFUSALS, match="Sandgate: token cap reached"):
        call(model)
    assert len(api.received) == 1
    assert task.token not in repr(api.received)


def test_gemini_counts_for_nothing_and_embeds_for_an_estimate(sandbox):
    task = sandbox(llm_models=["small"])
    with google() as client:
        assert client.models.count_tokens(model="small", contents="a").total_tokens == INPUT_TOKENS
        assert client.models.embed_content(model="small", contents="a" * 300).embeddings[0].values == [0.5]
    counted, embedded = task.audit(2)
    assert "input_tokens" not in counted
    assert embedded["tokens_estimated"] and embedded["input_tokens"] > 100 and embedded["output_tokens"] == 0
    other = {"requests": [{"model": "models/large"}]}
    assert task.http.post("/llm/gemini/v1/models/small:batchEmbedContents", json=other).status_code == 403


def test_gemini_fetches_only_from_allowed_hosts(sandbox):
    sandbox(allow_egress_hosts=["a.example.com"])
    allowed, other = (
        types.Part.from_uri(file_uri=f"https://{host}.example.com/x", mime_type="image/png") for host in "ab"
    )
    assert generate("small", allowed) == ANSWER
    with pytest.raises(genai.errors.ClientError, match="a host that the task may not"):
        generate("small", other)
    with pytest.raises(genai.errors.ClientError, match="any host"):
        generate("small", tools=[types.Tool(url_context=types.UrlContext())])


def test_a_file_is_uploaded_to_gemini_and_used(sandbox, api):
    task = sandbox(llm_models=["small"], max_total_tokens=10)
    with google() as client:
        file = client.files.upload(file=io.BytesIO(b"\xff not JSON"), config={"mime_type": "image/png"})
    assert api.received[1].target == "/upload/v1/files?upload_id=u1&upload_protocol=resumable"
    assert api.received[1].body == b"\xff not JSON"
    assert task.token not in repr(api.received)
    assert generate("small", types.Part.from_uri(file_uri=file.uri, mime_type="image/png")) == ANSWER


def test_an_upload_continues_only_for_the_task_that_began_it(new_task):
    ours, theirs, path = new_task(), new_task(), "/llm/gemini/upload/v1/files"
    url = ours.http.post(path, json={}, headers={"X-Goog-Upload-Command": "start"}).headers[
        "x-goog-upload-url"
    ]
    url, more = url.partition("&key=")[0], {"content": b"a", "headers": {"X-Goog-Upload-Command": "upload"}}
    assert ours.http.post(url, **more).status_code == 200
    assert theirs.http.post(url, **more).status_code == 404
    for forged in (url.replace("u1", "u2"), f"{path}?upload_id=u1", f"{path}?a=1&upload%5Fid=u1"):
        assert ours.http.post(forged, **more).status_code == 404


def test_googles_parameters_cannot_change_the_account_or_hide_the_counts(task, api):
    query = f"key={task.token}&key=another&fields=candidates&%24httpMethod=DELETE&alt=json"
    headers = {"Authorization": "", "X-Goog-FieldMask": "candidates"}
    reply = task.http.post(f"/llm/gemini/v1/models/small:generateContent?{query}", json={}, headers=headers)
    assert reply.status_code == 200
    assert api.received[0].target.endswith(":generateContent?alt=json")
    assert "X-Goog-FieldMask" not in api.received[0].headers


@pytest.mark.parametrize(
    "naming",
    [
        lambda model: {"headers": {"x-ms-oai-image-generation-deployment": model}, "json": {}},
        lambda model: {"json": {"model": model}},
        lambda model: {"json": {"additionalModelRequestFields": {"fallbacks": [{"model": model}]}}},
    ],
)
def test_a_listed_model_in_the_path_excuses_no_other(naming, new_task):
    task, path = new_task(llm_models=["small"]), "/llm/bedrock/model/small/converse"
    assert [task.http.post(path, **naming(model)).status_code for model in ("small", "large")] == [200, 403]
