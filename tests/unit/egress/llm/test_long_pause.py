import time

from tests.standins.llm_api import WORDS


def test_a_stream_delivers_its_first_event_and_survives_a_45_second_pause(task):
    with task.stream(headers={"X-Pause": "45"}) as reply:
        lines = reply.iter_lines()
        assert WORDS[0] in next(lines)
        first_seen = time.monotonic()
        rest = [line for line in lines if line]
    assert time.monotonic() - first_seen > 30, "the first event was held until the pause was over"
    assert rest[-1] == "data: [DONE]"
