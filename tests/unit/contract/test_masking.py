import json
import os
import random
from base64 import b64encode
from urllib.parse import quote

import pytest

from sandgate.contract.bulk_search import BulkSearch
from sandgate.contract.masking import Mask, MaskedStream

KEY = 'sk-0123/4567+89"abcdefghijklmnopqrstuv'
NOISE = random.Random(8).randbytes(40_000)


@pytest.mark.parametrize("echo", [KEY, json.dumps(KEY)[1:-1], quote(KEY), quote(KEY, safe="")])
def test_each_spelling_becomes_as_many_asterisks(echo):
    assert Mask([KEY]).apply(f"<{echo}>".encode()) == b"<" + b"*" * len(echo) + b">"


@pytest.mark.parametrize("before", [b"", b"a", b"ab"])
def test_a_binary_secret_is_masked_plain_and_inside_base64(before):
    secret = NOISE[:32]
    mask = Mask([os.fsdecode(secret)])
    assert mask.apply(before + secret) == before + b"*" * 32
    assert mask.apply(b64encode(before + secret + b"after")).count(b"*") >= 41


@pytest.mark.parametrize("length", [8, 31, 32, 33, 200])
@pytest.mark.parametrize("spell", [bytes, b64encode], ids=["binary", "text"])
@pytest.mark.parametrize(
    "bulk", [NOISE, b64encode(NOISE), b"plain words " * 4000], ids=["binary", "base64", "words"]
)
def test_a_secret_in_bulk_is_found_wherever_it_lies(bulk, spell, length):
    secret = spell(random.Random(1000 + length).randbytes(length))[:length]
    others = [b64encode(random.Random(seed).randbytes(30)) for seed in range(100, 120)]
    mask = Mask(replacements=dict.fromkeys([secret, *others], b"***"))
    for gap in range(32):
        for before, after in ((bulk[:gap], bulk), (bulk + bulk[:gap], b""), (bulk, bulk[:gap])):
            assert mask.apply(before + secret + after) == before + b"***" + after
    assert mask.apply(bulk + b" " + secret[1:]) == bulk + b" " + secret[1:]


@pytest.mark.parametrize("seed", range(30))
def test_the_bulk_search_misses_nothing_that_a_plain_one_finds(seed):
    generator = random.Random(seed)
    secrets = [generator.randbytes(generator.randrange(8, 60)) for _ in range(generator.randrange(1, 8))]
    patterns = sorted(Mask(map(os.fsdecode, secrets)).replacements)
    filler = generator.choice([NOISE, b64encode(NOISE), NOISE.hex().encode(), b"plain words " * 4000])
    planted = generator.sample(patterns, 3)
    data = b"".join(filler[: generator.randrange(len(filler))] + each for each in planted)
    suspects = BulkSearch(patterns).suspects(data)
    assert set(planted) <= {each for each in patterns if each in data} <= set(suspects)
    assert not BulkSearch(patterns).suspects(filler)


def test_overlapping_secrets_are_both_hidden_and_the_length_stays():
    assert Mask(["aaaabbbbcc", "bbccddddee"]).apply(b"<aaaabbbbccddddee>") == b"<" + b"*" * 16 + b">"


def test_what_is_held_back_does_not_confirm_a_guess():
    right, wrong = (MaskedStream(Mask([KEY])).feed(NOISE + guess) for guess in (b"sk-0123/45", b"sk-0123/46"))
    assert right == wrong
