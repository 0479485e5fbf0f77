import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandgate.contract.masking import Mask
from sandgate.sidecar.redact.output import MaskedOutput

SECRETS = {b"sEcReT-0123456789": b"***", b"\x00key-with\na-line-break\xff": b"***"}
PATHS = {b"/private/work": b"/home", b"/private/alias-12345": b"/elsewhere"}
PIECES = [*SECRETS, *PATHS, b"sEcReT-01234", b"/private/", b"\n", b" ", b"s", b"z" * 20_000]


def masked(replacements):
    return MaskedOutput(Mask(replacements=replacements))


def through(masker, chunks):
    return b"".join(bytes(masker.feed(chunk)) for chunk in chunks) + masker.finish()


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(PIECES), max_size=8), st.lists(st.integers(1, 30) | st.just(19_995), max_size=40)
)
def test_chunk_boundaries_do_not_matter(pieces, sizes):
    expected = rest = b"".join(pieces)
    for pattern, replacement in sorted((SECRETS | PATHS).items(), key=lambda pair: -len(pair[0])):
        expected = expected.replace(pattern, replacement)
    chunks = []
    for size in sizes:
        chunks.append(rest[:size])
        rest = rest[size:]
    assert through(masked(SECRETS | PATHS), [*chunks, rest]) == expected


@pytest.mark.parametrize("decoys", [0, 1, 20])
def test_a_secret_in_bulk_output_is_found_at_any_alignment(decoys):
    secret, noise = b"sEcReT-0123456789", random.Random(8).randbytes(20_000)
    for gap in range(8):
        filler = noise[:gap] + b"sEcReT-01" * decoys + noise
        for before, after in ((filler, b""), (noise[:gap], filler), (filler, filler)):
            assert through(masked(SECRETS), [before + secret + after]) == before + b"***" + after


def test_a_finished_line_is_not_held_back():
    assert masked(SECRETS).feed(b"a line that ends in sEcReT-012\n") == b"a line that ends in sEcReT-012\n"


def test_a_pause_releases_a_prompt_but_not_half_a_secret():
    prompt, half = masked(SECRETS), masked(SECRETS)
    assert bytes(prompt.feed(b"Continue? ")) + prompt.pause() == b"Continue? "
    assert bytes(half.feed(b"is sEcReT-01")) + half.pause() == b"is "
    assert through(half, [b"23456789!"]) == b"***!"


def test_a_secret_is_masked_even_after_its_first_bytes_were_released():
    masker = masked(SECRETS)
    assert bytes(masker.feed(b"sEc")) + masker.pause() + through(masker, [b"ReT-0123456789"]) == b"sEc***"


def test_what_is_held_back_does_not_confirm_a_short_guess():
    right, wrong = (len(masked(SECRETS).feed(b"guess: " + guess)) for guess in (b"sEcReT-", b"sEcReT+"))
    assert right == wrong


def test_overlapping_secrets_are_both_hidden():
    assert through(masked({b"aaaabbbbcc": b"*", b"bbccddddee": b"*"}), [b"<aaaabbbbccddddee>"]) == b"<*>"
