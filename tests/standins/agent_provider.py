"""A stand-in for the APIs of Anthropic and OpenAI that has an agent call one tool, and repeats the result.

`agent_provider.py PORT KEY`. A prompt says `run: COMMAND;` or `fetch: URL;`. There is no model.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"input_tokens": 11, "output_tokens": 7}


def task_in(conversation):
    found = re.search(r"\b(run|fetch): ([^;]+);", json.dumps(conversation))
    return found.groups() if found else (None, None)


def messages(asked):
    blocks = [each for turn in asked["messages"] for each in turn["content"] if isinstance(each, dict)]
    results = [block["content"] for block in blocks if block["type"] == "tool_result"]
    action, argument = task_in(asked["messages"])
    if action and asked.get("tools") and not results:
        calls = {
            "run": ("Bash", {"command": argument}),
            "fetch": ("WebFetch", {"url": argument, "prompt": "?"}),
        }
        name, arguments = calls[action]
        block = {"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}, "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta, stop = {"type": "text_delta", "text": f"finished: {results or asked['messages']}"}, "end_turn"
    message = {"id": "m1", "type": "message", "role": "assistant", "model": asked["model"], "content": []}
    return [
        ("message_start", {"message": message | {"usage": USAGE}}),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("content_block_delta", {"index": 0, "delta": delta}),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": stop}, "usage": USAGE}),
        ("message_stop", {}),
    ]


def responses(asked):
    results = [item["output"] for item in asked["input"] if item.get("type") == "function_call_output"]
    if results:
        text = {"type": "output_text", "text": f"finished: {results}"}
        item = {"type": "message", "id": "m1", "role": "assistant", "content": [text]}
    else:
        arguments = json.dumps({"cmd": task_in(asked["input"][-1])[1]})
        item = {"type": "function_call", "call_id": "c1", "name": "exec_command", "arguments": arguments}
    return [
        ("response.created", {"response": {"id": "r1"}}),
        ("response.output_item.done", {"item": item}),
        ("response.completed", {"response": {"id": "r1", "usage": USAGE | {"total_tokens": 18}}}),
    ]


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = {"/v1/messages": messages, "/v1/responses": responses}.get(self.path.partition("?")[0])
        offered = self.headers.get("x-api-key") or self.headers.get("Authorization", "")
        if offered.removeprefix("Bearer ") != sys.argv[2] or not answer:
            return self.send_error(401 if answer else 404)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for name, members in answer(asked):
            self.wfile.write(f"event: {name}\ndata: {json.dumps({'type': name, **members})}\n\n".encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("", int(sys.argv[1])), Provider).serve_forever()
