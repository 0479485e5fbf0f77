import pytest

from sandgate.contract.key_text import KeyFileError, parse_key


@pytest.mark.parametrize("saved", ["sk-1", "sk-1\n", "\ufeffsk-1\r\n", "  sk-1\u00a0\n\n", "Bearer sk-1"])
def test_a_key_file_as_people_save_it(saved):
    assert parse_key(saved.encode(), "Bearer ") == "sk-1"


@pytest.mark.parametrize(
    "saved", [b"\n", b"sk-1\nsk-2", b'"sk-1"', b"OPENAI_API_KEY=sk-1", "sk-1".encode("utf-16")]
)
def test_a_doubtful_key_file_is_refused_without_being_quoted(saved):
    with pytest.raises(KeyFileError) as refused:
        parse_key(saved, "Bearer ")
    assert "sk-1" not in str(refused.value)
