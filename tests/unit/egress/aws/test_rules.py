"""botocore's own requests for AWS's hosts, given to the route. Nothing is sent."""

from functools import cache
from types import SimpleNamespace
from urllib.parse import urlsplit

import botocore.session
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.parsers import create_parser

from sandgate.egress.aws.route import AwsRoute
from sandgate.egress.aws.settings import AwsSettings
from sandgate.egress.http.refusal import Refusal
from sandgate.egress.rules.targets import RouteTarget, origin_of

KEY = ("MADEUPKEYID", "made-up/secret", "made-up-session-token")
SERVICES = ("s3", "dynamodb", "sts", "iam", "lambda", "ecr", "cloudwatch", "sns", "route53")
VAULT = SimpleNamespace(get=lambda user, name: ":".join(KEY))
TOKEN = b"made-up-task-token"
S3 = "https://s3.eu-west-1.amazonaws.com"


class Captured(Exception):
    pass


@cache
def route(**settings):
    given = {"preset": "aws", "per_user": True, "access": "write", "services": SERVICES, "buckets": ["*"]}
    return AwsRoute("cloud", AwsSettings(**given | settings), VAULT)


@cache
def client(service):
    def capture(request, **_):
        raise Captured(request)

    login = {"aws_access_key_id": "placeholder", "aws_secret_access_key": "placeholder"}
    made = botocore.session.Session().create_client(service, "eu-west-1", **login)
    made.meta.events.register("before-send", capture)
    return made


def request_of(service, operation, **parameters):
    with pytest.raises(Captured) as captured:
        getattr(client(service), operation)(**parameters)
    request = captured.value.args[0]
    body = request.body.encode() if isinstance(request.body, str) else request.body
    return request.method, request.url, dict(request.headers), body or b""


def lower(headers):
    return [
        (k.lower().encode(), v if isinstance(v, bytes) else v.encode()) for k, v in (headers or {}).items()
    ]


def passed(route, method, url, headers=None, body=b""):
    parts = urlsplit(url)
    origin = origin_of(parts.hostname, None, True)
    target = RouteTarget("credential", "cloud", route, method, parts.path, parts.query, origin)
    if refusal := route.objection(target):
        raise refusal
    reader = route.reader(SimpleNamespace(user="alice"), TOKEN, target, lower(headers))
    list(reader.read(body if reader.needs_body else None, lambda _: None))
    reader.sent = dict(line.split(": ", 1) for line in reader.head().decode().splitlines())
    return reader


READS = [
    ("dynamodb", "list_tables", {}, "eu-west-1/dynamodb"),
    ("sts", "get_caller_identity", {}, "eu-west-1/sts"),
    ("iam", "list_users", {}, "us-east-1/iam"),
    ("lambda", "get_function", {"FunctionName": "a:1", "Qualifier": "b c"}, "eu-west-1/lambda"),
    ("ecr", "describe_repositories", {}, "eu-west-1/ecr"),
    ("cloudwatch", "list_metrics", {}, "eu-west-1/monitoring"),
    ("route53", "list_hosted_zones", {}, "us-east-1/route53"),
]


@pytest.mark.parametrize(("service", "operation", "parameters", "scope"), READS)
def test_a_read_is_signed_as_botocore_would_sign_it(service, operation, parameters, scope):
    method, url, headers, body = request_of(service, operation, **parameters)
    reader = passed(route(access="read"), method, url, headers, body)
    authorization = reader.sent.pop("Authorization")
    assert f"/{scope}/" in authorization and reader.sent["X-Amz-Security-Token"] == KEY[2]
    again = AWSRequest(method, f"https://{urlsplit(url).hostname}{reader.path.decode()}", reader.sent, body)
    again.context["timestamp"] = reader.sent["X-Amz-Date"]
    signer = SigV4Auth(Credentials(*KEY), *reversed(scope.split("/")))
    assert authorization.endswith(
        signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
    )


@pytest.mark.parametrize(
    ("service", "operation", "parameters"),
    [
        ("dynamodb", "delete_table", {"TableName": "table"}),
        ("sns", "publish", {"Message": "&Action=ListTopics"}),
        ("lambda", "invoke", {"FunctionName": "a"}),
        ("cloudwatch", "delete_alarms", {"AlarmNames": ["a"]}),
        ("route53", "delete_hosted_zone", {"Id": "a"}),
        ("s3", "delete_object", {"Bucket": "ours", "Key": "a"}),
    ],
)
def test_a_write_needs_write_access_and_botocore_reads_the_refusal(service, operation, parameters):
    request = request_of(service, operation, **parameters)
    assert passed(route(), *request).operation.startswith(service)
    with pytest.raises(Refusal) as refused:
        passed(route(access="read"), *request)
    headers, body = route().explain(refused.value, lower(request[2]))
    reply = {
        "status_code": 403,
        "headers": {k.decode().lower(): v.decode() for k, v in headers},
        "body": body,
    }
    error = create_parser(client(service).meta.service_model.resolved_protocol).parse(reply, None)["Error"]
    assert (error["Code"], error["Message"]) == ("AccessDenied", str(refused.value))


@pytest.mark.parametrize(
    ("service", "operation", "parameters"),
    [
        ("sts", "get_session_token", {}),
        ("sts", "assume_role", {"RoleArn": "a" * 20, "RoleSessionName": "name"}),
        ("iam", "create_access_key", {}),
        ("iam", "add_user_to_group", {"GroupName": "a", "UserName": "a"}),
        ("ecr", "get_authorization_token", {}),
    ],
)
def test_nothing_hands_out_credentials(service, operation, parameters):
    with pytest.raises(Refusal, match="hand out credentials"):
        passed(route(), *request_of(service, operation, **parameters))


def test_a_request_names_one_operation_in_one_protocol():
    url, form = "https://sns.eu-west-1.amazonaws.com/", {"Content-Type": "application/x-www-form-urlencoded"}
    assert passed(route(), "POST", url, form, b"Action=ListTopics")
    assert passed(route(), "GET", url + "?Action=ListTopics")
    monitoring = url.replace("sns", "monitoring")
    target = {"X-Amz-Target": "GraniteServiceVersion20100801.ListMetrics"}
    assert passed(route(), "POST", monitoring, target | {"Content-Type": "application/x-amz-json-1.0"}, b"{}")
    for request in (
        (url, form, b"Action=ListTopics&%41ction=Publish"),
        (url + "?Action=ListTopics", form, b"Action=Publish"),
        (url + "?Action=ListTopics", {}, b"Action=Publish"),
        (url, form, b"Action=ListTopics&AWSAccessKeyId=another"),
        (monitoring, form | target, b"Action=DeleteAlarms"),
    ):
        with pytest.raises(Refusal, match="not in the rules"):
            passed(route(), "POST", *request)


@pytest.mark.parametrize(
    "host",
    [
        "ec2-192-0-2-1.eu-west-1.compute.amazonaws.com",
        "s3.eu-west-1.elb.amazonaws.com",
        "a.execute-api.eu-west-1.amazonaws.com",
        "ours.s3-website-eu-west-1.amazonaws.com",
        "ours.s3-website.eu-west-1.amazonaws.com",
        "ours-1.s3-accesspoint.eu-west-1.amazonaws.com",
        "1.s3-control.eu-west-1.amazonaws.com",
        "sqs.eu-west-1.amazonaws.com",
    ],
)
def test_only_a_listed_services_own_hosts_pass_whatever_is_claimed(host):
    claim = {"Authorization": "AWS4-HMAC-SHA256 Credential=a/20270101/us-east-2/s3/aws4_request"}
    assert "/eu-west-1/s3/" in passed(route(), "GET", f"{S3}/ours/a", claim).sent["Authorization"]
    with pytest.raises(Refusal, match="not for an allowed service"):
        passed(route(), "GET", f"https://{host}/ours/a", claim)


@pytest.mark.parametrize(
    ("method", "url", "headers"),
    [
        ("GET", f"{S3}/theirs/a", {}),
        ("GET", "https://theirs.s3.amazonaws.com/ours/a", {}),
        ("GET", "https://ours.theirs.s3.eu-west-1.amazonaws.com/a", {}),
        ("GET", f"{S3}/", {}),
        ("GET", f"{S3}/ours/../theirs/a", {}),
        ("GET", f"{S3}/ours/%2e%2E%2ftheirs/a", {}),
        ("GET", f"{S3}//theirs/a", {}),
        ("GET", f"{S3}/ours?session", {}),
        ("GET", f"{S3}/ours?location&policy", {}),
        ("PUT", f"{S3}/ours", {}),
        ("DELETE", f"{S3}/ours//", {}),
        ("POST", f"{S3}/ours", {}),
        ("PUT", f"{S3}/ours?%70olicy", {}),
        ("PUT", f"{S3}/ours?replication", {}),
        ("PUT", f"{S3}/ours/a?acl", {}),
        ("PUT", f"{S3}/ours/a?X-Amz-Acl=public-read", {}),
        ("PUT", f"{S3}/ours/a", {"x-amz-grant-read": "id=1"}),
        ("PUT", f"{S3}/ours/a", {"x-amz-copy-source": "theirs/a"}),
        ("PUT", f"{S3}/ours/a?x-amz-copy-source=theirs/a", {}),
        ("PUT", f"{S3}/ours/a", {"x-amz-copy-source": "ours/%2E%2E/theirs/a"}),
        ("PUT", f"{S3}/ours/a", {"x-amz-copy-source": "arn:aws:s3:eu-west-1:1:accesspoint/ours/object/a"}),
        ("PUT", f"{S3}/ours/a", {"x-amz-trailer": "x-amz-acl"}),
    ],
)
def test_s3_is_limited_to_the_objects_of_its_buckets(method, url, headers):
    limited = route(buckets=("ours",))
    copy = {"x-amz-copy-source": "/ours/a%20b?versionId=1", "x-amz-acl": "private"}
    assert passed(limited, "PUT", "https://ours.s3.dualstack.eu-west-1.amazonaws.com/a", copy)
    with pytest.raises(Refusal, match="not in the rules"):
        passed(limited, method, url, headers)


def test_only_known_headers_go_upstream_and_none_can_be_injected():
    headers = {"Cookie": "a", "X-Minio-Force-Delete": "true", "x-amz-meta-a": TOKEN, "Range": "bytes=1-"}
    reader = passed(route(), "GET", f"{S3}/ours/a?X-Amz-Signature=a&X-Amz-Security-Token=b", headers)
    assert {name for name in reader.sent if name.islower()} == {"range"} and reader.path == b"/ours/a"
    with pytest.raises(Refusal, match="control character"):
        passed(route(), "GET", f"{S3}/ours/a?x-amz-meta-a=b%0d%0ac:d")


def test_another_server_is_read_by_its_host_rule():
    hosts = ("s3.example.com", "*.s3.example.com")
    assert passed(route(hosts=hosts), "GET", "https://s3.example.com/any/a")
    assert passed(route(hosts=hosts, buckets=("ours",)), "GET", "https://ours.s3.example.com/a")
    for url in ("https://s3.example.com/minio/admin/v3/export-iam", "https://any.s3.example.com/a"):
        with pytest.raises(Refusal, match="bucket"):
            passed(route(hosts=hosts), "GET", url)


def test_errors_are_masked_in_each_spelling_that_s3_uses():
    reader = passed(route(), "GET", f"{S3}/ours/a")
    for echo in (*KEY, KEY[2].encode().hex(" ")):
        assert reader.key.mask.apply(echo.encode()) == b"*" * len(echo)
    assert reader.masks(403) and not reader.masks(206)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"services": ("s4",)}, "botocore has no 's4'"),
        ({"allow": ("PUT /**",)}, "no effect"),
        ({"buckets": ()}, "1 item"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        route(**settings)


def test_s3_needs_buckets_where_a_stranger_could_have_one():
    own = {"preset": "aws", "hosts": ["s3.example.com"]}
    assert AwsSettings(**own).buckets is None
    for settings in ({"preset": "aws"}, own | {"access": "write"}):
        assert AwsSettings(**settings, buckets=["ours"])
        with pytest.raises(ValueError, match="needs buckets"):
            AwsSettings(**settings)
