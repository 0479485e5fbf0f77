"""The guard is a pure function: nothing here opens a socket."""

from ipaddress import ip_network

import pytest

from sandgate.egress.rules.address_guard import AddressGuard

HOST = "example.com"


@pytest.mark.parametrize(
    "address",
    [
        "0.0.0.0",
        "0.1.2.3",
        "10.1.2.3",
        "100.64.0.1",
        "127.9.9.9",
        "168.63.129.16",
        "169.254.169.254",
        "172.31.255.255",
        "192.0.0.192",
        "192.168.0.1",
        "198.19.0.1",
        "224.0.0.1",
        "240.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "::10.0.0.1",
        "::ffff:10.0.0.1",
        "::ffff:0:a00:1",
        "64:ff9b::a9fe:a9fe",
        "64:ff9b:1::1",
        "2001::1",
        "2002:a00:1::1",
        "fc00::1",
        "fd00:ec2::254",
        "fe80::1",
        "fec0::1",
        "ff02::1",
    ],
)
def test_addresses_that_are_not_public(address):
    assert AddressGuard().objection(HOST, address, 443) == "private address"


@pytest.mark.parametrize(
    "address", ["11.0.0.1", "172.32.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"]
)
def test_public_addresses(address):
    assert AddressGuard().objection(HOST, address, 443) is None


def test_allow_networks_opens_only_its_ranges():
    guard = AddressGuard(allow_networks=(ip_network("10.1.0.0/16"),))
    assert guard.objection(HOST, "10.1.0.1", 443) is None
    assert guard.objection(HOST, "::ffff:10.1.0.1", 443) is None
    assert guard.objection(HOST, "10.2.0.1", 443) == "private address"


def test_a_named_host_may_be_private_but_not_a_metadata_service():
    guard = AddressGuard(private_hosts=(HOST,))
    assert guard.objection(HOST, "10.0.0.1", 443) is None
    assert guard.objection(f"a.{HOST}", "10.0.0.1", 443) == "private address"
    for address in ("169.254.169.254", "100.100.100.200", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254"):
        assert guard.objection(HOST, address, 80) == "private address"


def test_the_control_port_is_refused_on_this_machine_and_on_other_replicas():
    guard = AddressGuard((ip_network("0.0.0.0/0"),), ("nexus.example.com",), (8080, 8081), 8081)
    for address, is_local in (
        ("127.0.0.2", False),
        ("0.0.0.0", False),
        ("11.0.0.1", True),
        ("10.0.0.9", False),
    ):
        assert guard.objection(HOST, address, 8081, is_local) == "broker address"
        assert guard.objection(HOST, address, 8443, is_local) is None
    assert guard.objection(HOST, "11.0.0.1", 8081) is None
    assert guard.objection("nexus.example.com", "10.0.0.9", 8081) is None
    assert guard.objection("nexus.example.com", "10.0.0.9", 8081, is_local=True) == "broker address"
