import json

import pytest

from sandgate.egress.llm.usage import BodyMeter, EventMeter, Usage
from tests.standins import llm_api


@pytest.mark.parametrize("answer", [llm_api.chat, llm_api.responses, llm_api.messages])
def test_counts_are_read_from_a_stream_byte_by_byte(answer):
    data = b"".join(answer({"model": "m", "stream": True, "stream_options": {"include_usage": True}}))
    usage = Usage()
    meter = EventMeter(usage, hide_usage=False)
    assert b"".join(b"".join(meter.feed(bytes([byte]))) for byte in data) == data
    assert (usage.final, usage.reported()) == (True, (llm_api.INPUT_TOKENS, llm_api.OUTPUT_TOKENS, False))


def test_cached_input_counts_and_a_models_own_words_do_not():
    usage = Usage()
    meter = BodyMeter(usage)
    counts = {"input_tokens": 1, "cache_read_input_tokens": 20, "output_tokens": 3}
    meter.feed(json.dumps({"usage": counts, "content": [{"input": {"usage": {"input_tokens": 0}}}]}).encode())
    meter.finish()
    assert usage.reported() == (21, 3, False)


def test_an_estimate_keeps_what_was_reported_and_respects_the_requests_limit():
    usage = Usage()
    EventMeter(usage, hide_usage=False).feed(llm_api.messages({"model": "m", "stream": True})[0])
    assert not usage.final
    assert usage.estimate(9000, seconds=2, output_limit=None) == (llm_api.INPUT_TOKENS, 200, True)
    assert usage.estimate(9000, seconds=2, output_limit=50).output == 50


def test_compaction_and_advice_count_though_the_totals_leave_them_out():
    answer = {"input_tokens": 10, "output_tokens": 2}
    compaction = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 30}
    usage = Usage()
    usage.read({"usage": answer | {"iterations": [compaction, answer]}})
    assert usage.reported() == (1010, 32, False)
