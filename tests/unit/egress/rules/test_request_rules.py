import posixpath
import re
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandgate.egress.rules.request_rules import RequestRules, readings

RULES = RequestRules(["GET /public/**", "POST /issues/*/comments", "PUT /projects/*%2F*"])


@pytest.mark.parametrize(
    "line",
    [
        "HEAD /public/",
        "GET /public/@a%2fb;v=1//c%20%C3%A9",
        "GET /p%75blic/.a",
        "GET /public/100%25",
        "PUT /projects/a%2fb",
    ],
)
def test_ordinary_paths_pass(line):
    method, path = line.split()
    assert RULES.allow(method, readings(path))


@pytest.mark.parametrize(
    "tail",
    [
        "..",
        ".%2E/a",
        "%252e%252e/a",
        "..;x/a",
        "..%5ca",
        "..%20/a",
        "%c0%ae%c0%ae/a",
        "%u002e./a",
        "%ef%bc%8e./a",
        "a%00",
    ],
)
def test_no_spelling_of_a_climb_passes(tail):
    assert not RULES.allow("GET", readings(f"/public/{tail}"))


PIECES = ["/", "a", ".", "..", "%2e", "%2F", "%252F", "%5C", ";", "%3F", "%23", "%3B", "/comments", "%25"]


@settings(derandomize=True, max_examples=500, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=5), st.integers(0, 2), st.booleans(), st.booleans())
def test_any_server_reads_an_allowed_path_as_one_that_the_rule_names(pieces, decodings, cuts, strips):
    path = read = f"/issues/{''.join(pieces)}/comments"
    for _ in range(decodings):
        read = unquote(read).replace("\\", "/")
    read = re.sub("[?#].*", "", read) if cuts else read
    read = posixpath.normpath(re.sub(";[^/]*", "", read) if strips else read)
    assert not RULES.allow("POST", readings(path)) or re.fullmatch("/issues/[^/]+/comments", read)
