"""The rules for services other than S3. Each protocol names the operation in a place of its own."""

import re
from collections.abc import Sequence
from urllib.parse import unquote_plus

from sandgate.egress.aws.models import Operation, Service
from sandgate.egress.aws.request import COMMON_HEADERS, SIGNATURE_FIELDS, AwsRequest, outside_rules
from sandgate.egress.steps import Bytes, Steps

FORM = "application/x-www-form-urlencoded"
MAX_FORM_BYTES = 1 << 20
# A write to one of these gives someone access, as a new key would.
IDENTITY_SERVICES = ("iam", "sts", "sso", "identitystore", "organizations", "rolesanywhere", "account")
_PROTOCOL_HEADERS = ("x-amz-target", "x-amzn-query-mode", "smithy-protocol", "x-amz-glacier-version")
_SELECTORS = ("action", "operation")
_FIELD = re.compile(rb"([^&;=]*)=?([^&;]*)[&;]?")


def check(
    request: AwsRequest, body: Bytes, services: Sequence[Service], writes: bool
) -> Steps[tuple[Service, Operation]]:
    """Also leaves the request with only what may be sent. Raises Refusal."""
    actions = yield from _actions(request, body)
    found = [(service, each) for service in services for each in _meant(request, actions, service)]
    if not found:
        raise outside_rules(f"this is not a known operation of {services[0].name}")
    for service, operation in found:  # where a request could be read two ways, both must pass
        name = f"{service.name}:{operation.name}"
        if operation.mints or (service.signing_name in IDENTITY_SERVICES and not operation.reads):
            raise outside_rules(f"{name} is not allowed: it can hand out credentials or access")
        if not (writes or operation.reads):
            raise outside_rules(f"{name} is not allowed: the credential has read access")
    prefixes = tuple(filter(None, operation.header_prefixes))
    request.headers = {
        name: value
        for name, value in request.headers.items()
        if name in COMMON_HEADERS
        or name in _PROTOCOL_HEADERS
        or name in operation.headers
        or name.startswith(prefixes)
    }
    request.headers.pop("content-length", None)
    return service, operation


def _actions(request: AwsRequest, body: Bytes) -> Steps[list[str]]:
    """Each value that a server could take for the query protocol's Action."""
    actions = [value for name, value in request.query if name.strip().lower() in _SELECTORS]
    if not _may_be_form(request):
        return actions
    if len(body) > MAX_FORM_BYTES or "content-encoding" in request.headers:
        raise outside_rules(f"a form must not be compressed, or larger than {MAX_FORM_BYTES:,} bytes")
    request.headers["content-type"] = f"{FORM}; charset=utf-8"
    for field in _FIELD.finditer(body):
        if len(field[1]) > 1024:
            raise outside_rules("the name of a field is too long")
        name = unquote_plus(bytes(field[1]).decode("latin-1")).strip().lower()
        if name in SIGNATURE_FIELDS:
            raise outside_rules("a form may not carry a signature of its own")
        if name in _SELECTORS:
            actions.append(bytes(field[2][:256]).decode("latin-1"))
        yield
    return actions


def _may_be_form(request: AwsRequest) -> bool:
    return FORM in request.headers.get("content-type", "").lower()


def _meant(request: AwsRequest, actions: list[str], service: Service) -> list[Operation]:
    """Many servers speak several protocols, so a request must bear the marks of one alone."""
    headers, protocols = request.headers, service.protocols
    target, content_type = headers.get("x-amz-target"), headers.get("content-type", "")
    plain_post = request.method == "POST" and not request.query and not _may_be_form(request)
    name = None
    if "smithy-protocol" in headers:
        start = f"/service/{service.target_prefix}/operation/"
        if (
            plain_post
            and target is None
            and content_type == "application/cbor"
            and request.path.startswith(start)
        ):
            name = request.path.removeprefix(start)
    elif target is not None:
        start = f"{service.target_prefix}."
        is_json = re.fullmatch(r"application/x-amz-(json|cbor)-1\.[01]", content_type)
        if plain_post and is_json and request.path == "/" and target.startswith(start):
            name = target.removeprefix(start)
    elif protocols[0].startswith("rest-"):
        query = dict(request.query)
        if "Action" not in query and not _may_be_form(request):
            return [
                each for each in service.operations.values() if each.fits(request.method, request.path, query)
            ]
    elif (
        request.path == "/"
        and len(actions) == 1
        and request.method == ("POST" if _may_be_form(request) else "GET")
    ):
        name = actions[0]
    return [service.operations[name]] if name in service.operations else []
