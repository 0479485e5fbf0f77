"""What a POST does, as the end of its path tells. One that is not known here is taken to cost tokens."""

import re
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from sandgate.egress.http.refusal import Refusal

MAX_MODELS = 4
_EMBEDS = ("/embeddings", ":embedcontent", ":batchembedcontents")
_WRITES = (
    *("/completions", "/messages", "/responses", "/compact", ":generatecontent", ":streamgeneratecontent"),
    *("/converse", "/converse-stream", "/invoke", "/invoke-with-response-stream"),
)
_FREE = ("/count_tokens", "/input_tokens", ":counttokens", "/count-tokens", "/moderations")
_DEFERRED = (
    *("/batches", ":batchgeneratecontent", ":asyncbatchembedcontent", ":predictlongrunning"),
    *("/async-invoke", "/model-invocation-job"),
)
_MODEL = re.compile(r"(?:/|%2F)(models?|tunedModels|deployments|engines)(?:/|%2F)(?=([^/]+))", re.IGNORECASE)
_METHOD_OF_MODEL = re.compile(r":[A-Za-z]+\Z")  # as in /models/name:generateContent


class Operation(NamedTuple):
    infers: bool  # its provider reads the body as JSON, whatever type it declares
    embeds: bool
    completes: bool  # its stream has counts only on request
    stores: bool  # a file, so it uses no model
    is_free: bool
    is_deferred: bool  # its tokens are used after the reply
    models: tuple[str, ...]


@lru_cache(maxsize=128)
def operation_at(path: str) -> Operation:
    """Raises Refusal."""
    models = tuple(map(_model, islice(_MODEL.finditer(path), MAX_MODELS + 1)))
    if len(models) > MAX_MODELS:
        raise Refusal(400, f"the path names more than {MAX_MODELS} models")
    ends_with = unquote(path).lower().rstrip("/").endswith
    return Operation(
        infers=ends_with(_WRITES + _EMBEDS),
        embeds=ends_with(_EMBEDS),
        completes=ends_with("/completions"),
        stores=ends_with("/files"),
        is_free=ends_with((*_FREE, "/files")),
        is_deferred=ends_with(_DEFERRED),
        models=models,
    )


def _model(found: re.Match[str]) -> str:
    kind, name = found[1].lower(), unquote(found[2])
    if kind.endswith("models") and found.end(2) == len(found.string):
        name = _METHOD_OF_MODEL.sub("", name)
    return f"tunedModels/{name}" if kind == "tunedmodels" else name
