"""The rules for S3: operations on objects, in the listed buckets."""

import re
from collections.abc import Collection
from urllib.parse import quote, unquote_to_bytes

from sandgate.egress.aws.endpoints import Endpoint
from sandgate.egress.aws.models import Operation, Service
from sandgate.egress.aws.request import COMMON_HEADERS, AwsRequest, check_path, outside_rules
from sandgate.egress.aws.settings import BUCKET
from sandgate.egress.http.refusal import quoted

READS = (
    *("GetObject", "HeadObject", "GetObjectAttributes", "GetObjectTagging", "SelectObjectContent"),
    *("ListObjects", "ListObjectsV2", "ListObjectVersions", "ListMultipartUploads", "ListParts"),
    *("HeadBucket", "GetBucketLocation", "GetBucketVersioning", "ListBuckets"),
)
WRITES = (
    *("PutObject", "CopyObject", "DeleteObject", "DeleteObjects", "PutObjectTagging", "DeleteObjectTagging"),
    *("CreateMultipartUpload", "UploadPart", "UploadPartCopy", "CompleteMultipartUpload"),
    "AbortMultipartUpload",
)
# MinIO and Ceph serve their administration, keys included, under these paths and S3's signature.
ADMINISTRATION = ("minio", "admin")
FRAMING_HEADERS = ("x-amz-content-sha256", "x-amz-decoded-content-length", "x-amz-trailer", "x-amz-te")
HARMLESS_ACLS = ("private", "bucket-owner-full-control")
_BEYOND_OBJECTS = ("x-amz-grant-", "x-amz-object-lock-", "x-amz-bypass-", "x-amz-website-")
_IGNORED_HEADERS = ("x-amz-user-agent", "x-amz-api-version")


class S3Rules:
    def __init__(self, service: Service, buckets: Collection[str], writes: bool) -> None:
        names = [*READS, *WRITES] if writes else READS
        self._all = service.operations.values()
        self._allowed = [
            service.operations[name] for name in names if not (buckets and name == "ListBuckets")
        ]
        self._buckets = buckets
        self._summary = f"{'reading and writing' if writes else 'reading'} objects" + (
            f" in {', '.join(buckets)}" if buckets else ""
        )
        modelled = {header for each in self._allowed for header in each.headers} - {"content-length"}
        self._headers = COMMON_HEADERS.union(
            FRAMING_HEADERS, (header for header in modelled if not header.startswith(_BEYOND_OBJECTS))
        )

    def check(self, request: AwsRequest, endpoint: Endpoint) -> Operation:
        """Also leaves the request with only what may be sent. Raises Refusal."""
        path = request.path = quote(unquote_to_bytes(request.path), safe="/")
        if endpoint.bucket is not None:
            if not (endpoint.is_aws or self._buckets):  # the server might read it in the path style instead
                raise outside_rules("a bucket in the host's name must be listed in the credential's buckets")
            path = f"/{endpoint.bucket}{path}"
        bucket, _, key = path[1:].partition("/")
        if path != "/":
            self._check_bucket(bucket, endpoint)
        if key and not key.strip("/"):  # some servers take this for the bucket itself
            raise outside_rules("an object's key cannot be only slashes")
        operation = self._operation(request, path)
        self._keep_headers(request)
        if source := request.headers.get("x-amz-copy-source"):
            self._check_source(source, endpoint)
        if request.method == "POST" and not key:  # as a form, it would be an upload under the form's own key
            request.headers["content-type"] = "application/xml"
        return operation

    def _operation(self, request: AwsRequest, path: str) -> Operation:
        """Query parameters select the operation, so each must be one that an allowed operation has."""
        request.query = [(name, value) for name, value in request.query if name != "x-id"]
        query = dict(request.query)
        if len(query) != len(request.query):
            raise outside_rules("a query parameter is given twice")
        for operations in (self._allowed, self._all):
            for each in operations:
                if query.keys() <= each.parameters and each.fits(request.method, path, query):
                    if operations is self._allowed:
                        return each
                    raise outside_rules(f"s3:{each.name} is not allowed; allowed is {self._summary}")
        raise outside_rules(f"this is not a known operation of S3; allowed is {self._summary}")

    def _check_bucket(self, bucket: str, endpoint: Endpoint) -> None:
        if self._buckets:
            allowed = bucket in self._buckets
        else:
            allowed = bool(re.fullmatch(BUCKET, bucket)) and (
                endpoint.is_aws or bucket.lower() not in ADMINISTRATION
            )
        if not allowed:
            raise outside_rules(f"the bucket {quoted(bucket)} is not allowed; allowed is {self._summary}")

    def _check_source(self, source: str, endpoint: Endpoint) -> None:
        path = "/" + source.removeprefix("/")
        check_path(path)
        self._check_bucket(re.split("/|%2[Ff]", path[1:], maxsplit=1)[0], endpoint)

    def _keep_headers(self, request: AwsRequest) -> None:
        """Dropping a header of S3's own would quietly do something else than was asked."""
        kept = {}
        for name, value in request.headers.items():
            known = name in self._headers or name.startswith("x-amz-meta-")
            if known and (name != "x-amz-acl" or value in HARMLESS_ACLS):
                kept[name] = value
            elif name.startswith("x-amz-") and name not in _IGNORED_HEADERS:
                raise outside_rules(f"the header {quoted(name)} is not allowed; allowed is {self._summary}")
        request.headers = kept
