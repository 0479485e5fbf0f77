import pytest

from sandgate.egress.http.refusal import Refusal
from sandgate.egress.rules.targets import parse_connect, parse_url


@pytest.mark.parametrize(
    "target",
    [b"ftp://example.com/", b"http://a.example@b.example/", b"http:///", b"http://example.com:0/", b"*"],
)
def test_targets_that_are_refused(target):
    for parse in (parse_url, parse_connect):
        with pytest.raises(Refusal):
            parse(target)
