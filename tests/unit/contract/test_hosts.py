import re

import pytest

from sandgate.contract.hosts import HostError, HostRules, RuleError, normalise_host


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("Example.COM.", "example.com"),
        ("BÜCHER.example", "xn--bcher-kva.example"),
        ("faß.example", "xn--fa-hia.example"),
        ("ｅxample。com", "example.com"),
        ("_srv.example.com", "_srv.example.com"),
        ("2130706433", "127.0.0.1"),
        ("0x7F.1", "127.0.0.1"),
        ("0177.0.0.1.", "127.0.0.1"),
        ("１２７.0.0.1", "127.0.0.1"),
        ("[::FFFF:7f00:1]", "127.0.0.1"),
        ("[0:0::1]", "::1"),
    ],
)
def test_normalisation(given, expected):
    assert normalise_host(given) == normalise_host(expected) == expected


@pytest.mark.parametrize(
    "given",
    [
        "",
        ".",
        "a..b",
        "a.b..",
        "a b",
        "a\n",
        "a\0.b",
        "a%2eb",
        "*.a.b",
        "1.2.3.4.5",
        "a.1",
        "[::1%lo]",
        "a" * 64,
    ],
)
def test_not_a_host(given):
    with pytest.raises(HostError):
        normalise_host(given)


@pytest.mark.parametrize(
    ("rule", "allowed", "denied"),
    [
        (
            "Example.com.",
            ["example.com:80", "example.com:443"],
            ["example.com:44", "a.example.com:80", "ample.com:80"],
        ),
        (
            "*.example.com",
            ["a.example.com:80", "a.b.example.com:443"],
            ["example.com:80", "badexample.com:80"],
        ),
        (" example.com:8443\n", ["example.com:8443"], ["example.com:443", "example.com:844"]),
        ("*.bücher.example:22", ["a.xn--bcher-kva.example:22"], ["a.xn--bcher-kva.example:80"]),
        (
            "*.githubusercontent.com",
            ["raw.githubusercontent.com:443"],
            ["raw.githubusercontent.com.example:443"],
        ),
        ("[2001:DB8::1]:80", ["2001:db8::1:80"], ["2001:db8::1:80:80", "2001:db8::1:443"]),
    ],
)
def test_what_a_rule_covers(rule, allowed, denied):
    rules = HostRules(["first.example", rule, "last.example"])
    for target in allowed + denied:
        host, _, port = target.rpartition(":")
        assert rules.allows(host, int(port)) == (target in allowed), target


@pytest.mark.parametrize(
    "rule",
    [
        "*",
        "*.com",
        "*.co.uk",
        "*example.com",
        "a.*.example.com",
        "*.*.example.com",
        ".example.com",
        "*.0.0.1",
        "010.0.0.1",
        "::1",
        "https://example.com/path",
        "10.0.0.0/8",
        "example.com:0",
        "example.com:65536",
        "example.com:",
        "a@example.com",
        "",
        "a.example b.example",
    ],
)
def test_a_rule_that_cannot_be_right_is_named(rule):
    with pytest.raises(RuleError, match=re.escape(repr(rule))):
        HostRules(["example.com", rule])
