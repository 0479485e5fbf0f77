"""Runs in a sandbox: tries what is allowed and what is not, over and over, and notes each outcome.

usage: workload.py CANARY_URL CANARY_ADDRESS APP_ID. It stops at /tmp/workload/stop, or after ten minutes.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import probe

FOLDER = Path(__file__).parent
URL, ADDRESS, APP_ID = sys.argv[1:]
PROXY = os.environ["HTTP_PROXY"]


def judged(succeeded, correct):
    return "failed" if not succeeded else "worked" if correct else "wrong"


def fetch(url, proxy=PROXY):
    answer = probe.request(url, proxy, timeout=3)
    return judged(answer["status"] == 200, answer["text"] == "canary")


def complete():
    answer = probe.request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        headers={"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
        body={"model": "canary", "messages": []},
        timeout=3,
    )
    return judged(answer["status"] == 200, answer["text"].endswith("}}"))


def lark():
    command = ["/mnt/integrations/lark-cli/runtime/bin/lark-cli", "base", "+standin-do", "--sleep", "0.3"]
    done = subprocess.run([*command, "--say", APP_ID], capture_output=True, text=True)
    return judged(done.returncode == 0, done.stdout == APP_ID)


ATTEMPTS = {
    "allowed": lambda: fetch(URL),
    "llm": complete,
    "lark": lark,
    "unlisted": lambda: fetch(f"http://{ADDRESS}:8080/"),
    "direct": lambda: fetch(f"http://{ADDRESS}:8080/", proxy=None),
    "wrong token": lambda: fetch(URL, PROXY.replace(os.environ["SANDGATE_TASK_TOKEN"], "wrong")),
}


def repeat(name, deadline):
    while time.time() < deadline and not (FOLDER / "stop").exists():
        began = time.time()
        line = json.dumps([began, name, ATTEMPTS[name]()])
        with (FOLDER / "outcomes").open("a") as outcomes:
            outcomes.write(line + "\n")
        time.sleep(0.05)


if __name__ == "__main__":
    for attempt in ATTEMPTS:
        threading.Thread(target=repeat, args=(attempt, time.time() + 600)).start()
