import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandgate.egress.http import documents, outline
from sandgate.egress.http.documents import parse_document
from sandgate.egress.http.refusal import Refusal
from tests.unit.egress.pieces import done, quick, unmetered


def test_a_body_of_too_many_values_is_refused_unparsed():
    assert len([*done(parse_document(b"[" + b"1," * 900_000 + b"1]", unmetered))]) == 900_001
    with pytest.raises(Refusal, match="commas and brackets"):
        done(parse_document(b"[" + b"{}," * 900_000 + b"1]", unmetered))


def test_deep_nesting_cannot_multiply_what_a_body_takes():
    def nested(count):
        return done(parse_document(b"[" + b",".join([b"[" * 190 + b"]" * 190] * count) + b"]", unmetered))

    assert len([*nested(100)]) == 100
    with pytest.raises(Refusal, match="deeply nested parts"):
        nested(1500)


awkward = st.text('a"\\/,:[]{} \n\u00e9\u62a5\U0001f600', max_size=400)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | st.just(1.5e-3) | awkward,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(awkward, inner, max_size=4),
    max_leaves=25,
)


@pytest.fixture(scope="module", params=[16, 100], ids=lambda size: f"runs of {size}")
def outlined(request):
    """Parses every document as a large one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outline, "RUN_BYTES", request.param)
        patch.setattr(outline, "SLICE_BYTES", 256)
        patch.setattr(documents, "SMALL_BYTES", 0)
        patch.setattr(documents, "WHOLE_BYTES", 0)
        yield lambda body: done(parse_document(body, unmetered))


def is_as(value, expected):
    if isinstance(value, outline.LongString):
        punctuated = ":" in expected or "." in expected
        return json.loads(bytes(value.source)) == expected and value.punctuated == punctuated
    if isinstance(value, dict):
        return [*value] == [*expected] and all(is_as(value[key], expected[key]) for key in value)
    if isinstance(value, list):
        return all(is_as(*pair) for pair in zip(value, expected, strict=True))
    return value == expected


@quick
@given(values, st.sampled_from([None, 1, 40]), st.booleans())
def test_an_outline_reads_and_rewrites_as_the_json_module_does(outlined, value, indent, ascii_only):
    body = json.dumps({"kept": value, "changed": 0}, indent=indent, ensure_ascii=ascii_only).encode()
    try:
        document = outlined(body)
    except Refusal as refusal:
        assert "short key" in refusal.detail
        return
    assert is_as(document["kept"], value)
    rewritten = done(documents.rewrite(document | {"changed": 1}, body, unmetered))
    assert json.loads(rewritten) == {"kept": value, "changed": 1}


def test_an_outline_accepts_a_damaged_document_only_if_the_strict_decoder_does(outlined):
    def accepts(parse, body):
        with suppress(Refusal, ValueError):
            return parse(body) or True
        return False

    sample = (
        '{"a": [1, {"b": "c\\"é", "c": null}, [], "' + "x" * 120 + '"], "b" : {"a": -1.5, "b": [[true]]}} '
    )
    body = sample.encode()
    assert accepts(outlined, body)
    for at in range(len(body)):
        for new in (b"", b",", b'"', b"]", b"}", b"[", b":", b"\\", b"a", b"b", b"\xff", b"\0", b" "):
            for changed in (body[:at] + new + body[at + 1 :], body[:at] + new + body[at:], body[:at] + new):
                strictly = accepts(lambda text: documents._STRICT.decode(text.decode()), changed)
                assert bool(accepts(outlined, changed)) == bool(strictly), changed
