"""Which service, region and bucket a host stands for. Most names under AWS's domains are its customers'."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sandgate.contract.hosts import split_authority
from sandgate.egress.aws.models import Service, loader
from sandgate.egress.aws.request import AwsRequest, outside_rules


class Endpoint(NamedTuple):
    services: list[Service]  # a few share a host, as rds and docdb do
    region: str
    bucket: str | None = None  # if the host names one
    is_aws: bool = True


class Endpoints:
    def __init__(self, services: Sequence[Service], host_rules: Iterable[str], default_region: str) -> None:
        data = loader()
        partitions = data.load_data("partitions")["partitions"]
        domains = {each["outputs"][key] for each in partitions for key in ("dnsSuffix", "dualStackDnsSuffix")}
        regions = "|".join(each["regionRegex"].strip("^$") for each in partitions)
        in_domain = rf"\.(?:{'|'.join(map(re.escape, domains))})"
        regional = rf"(?:-fips)?(?:\.dualstack)?\.(?P<region>{regions}){in_domain}"
        self._services = services
        self._default_region = default_region
        self._is_aws = re.compile(rf"{in_domain}$").search
        self._is_region = re.compile(regions).fullmatch
        self._regional = [(each, re.compile(re.escape(each.endpoint_prefix) + regional)) for each in services]
        self._s3 = [each for each in services if each.name == "s3"]
        self._s3_host = re.compile(rf"(?:(?P<bucket>.+)\.)?s3(?:{regional}|\.amazonaws\.com)")
        # Hosts that follow no pattern, such as iam.amazonaws.com.
        self._named: dict[str, Endpoint] = {}
        for partition in data.load_data("endpoints")["partitions"]:
            for service in services:
                listed = partition["services"].get(service.endpoint_prefix, {}).get("endpoints", {})
                for each in listed.values():
                    if "hostname" in each and (region := each.get("credentialScope", {}).get("region")):
                        self._named.setdefault(each["hostname"], Endpoint([], region)).services.append(
                            service
                        )
        rules = [(rule.startswith("*."), split_authority(rule.removeprefix("*."))[0]) for rule in host_rules]
        self._exact = {host for wild, host in rules if not wild}
        self._parents = sorted((f".{host}" for wild, host in rules if wild), key=len, reverse=True)

    def goes_by_signature(self, host: str) -> bool:
        return len(self._services) > len(self._s3) and not self._is_aws(host)

    def find(self, host: str, request: AwsRequest) -> Endpoint:
        """Raises Refusal."""
        endpoint = self._at_aws(host, request) if self._is_aws(host) else self._elsewhere(host, request)
        if endpoint is None or not endpoint.services:
            listed = ", ".join(each.name for each in self._services)
            raise outside_rules(f"this request to {host} is not for an allowed service ({listed})")
        return endpoint

    def _at_aws(self, host: str, request: AwsRequest) -> Endpoint | None:
        if match := self._s3_host.fullmatch(host):
            # S3's global name serves the buckets of every region.
            claimed = request.claimed_region if self._is_region(request.claimed_region or "") else None
            return Endpoint(self._s3, match["region"] or claimed or "us-east-1", match["bucket"])
        if host in self._named:
            return self._named[host]
        found = [(each, match) for each, pattern in self._regional if (match := pattern.fullmatch(host))]
        return Endpoint([each for each, _ in found], found[0][1]["region"]) if found else None

    def _elsewhere(self, host: str, request: AwsRequest) -> Endpoint:
        """One host may serve many services, and goes by the name in the signature."""
        claimed = request.claimed_service or "s3"
        services = self._s3 if claimed == "s3" else [s for s in self._services if s.signing_name == claimed]
        parent = None if host in self._exact else next(filter(host.endswith, self._parents), None)
        bucket = host.removesuffix(parent) if parent else None
        return Endpoint(services, request.claimed_region or self._default_region, bucket, is_aws=False)
