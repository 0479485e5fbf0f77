import json

import pytest

from sandgate.egress.llm.frames import FrameMeter
from sandgate.egress.llm.usage import BodyMeter, EventMeter, Usage
from tests.standins import llm_api


@pytest.mark.parametrize("answer", [llm_api.chat, llm_api.responses, llm_api.messages])
def test_counts_are_read_from_a_stream_byte_by_byte(answer):
    data = b"".join(answer({"model": "m", "stream": True, "stream_options": {"include_usage": True}}))
    usage = Usage()
    meter = EventMeter(usage, hide_usage=False)
    assert b"".join(b"".join(meter.feed(bytes([byte]))) for byte in data) == data
    assert (usage.final, usage.reported()) == (True, (llm_api.INPUT_TOKENS, llm_api.OUTPUT_TOKENS, False))


@pytest.mark.parametrize("answer", [llm_api.converse_stream, llm_api.invoke_stream])
@pytest.mark.parametrize("size", [7, 1 << 16])
def test_counts_are_read_from_frames_after_one_too_large_to_keep(answer, size):
    data = b"".join([llm_api.aws_frame("chunk", {"bytes": "A" * 70_000}), *answer({})])
    meter = FrameMeter(usage := Usage())
    pieces = (data[at : at + size] for at in range(0, len(data), size))
    assert b"".join(out for piece in pieces for out in meter.feed(piece) if out) == data
    assert (usage.final, usage.reported()) == (True, (llm_api.INPUT_TOKENS, llm_api.OUTPUT_TOKENS, False))


def test_geminis_running_counts_are_final_only_when_its_stream_ends():
    meter = EventMeter(usage := Usage(), hide_usage=False)
    meter.feed(llm_api.gemini_stream({})[0])
    assert not usage.final
    meter.finish()
    assert usage.final


@pytest.mark.parametrize("padding", [1, 300_000])
def test_geminis_stream_is_counted_as_an_array_too(padding):
    meter = BodyMeter(usage := Usage())
    meter.feed(json.dumps([llm_api.gemini_piece("a" * padding, 1), llm_api.gemini({})]).encode())
    meter.finish()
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
