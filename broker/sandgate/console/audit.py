"""`sandgate audit`."""

import json
import sys
import time
from collections.abc import Iterator

from sandgate.console.client import Client, Json, UnavailableError, task_path
from sandgate.console.display import line, target, warn

PAGE_RECORDS = "2000"
FOLLOW_SECONDS = 0.5
# Fixed widths, since records are printed as they arrive.
COLUMNS = {"TIME": 20, "DECISION": 8, "METHOD": 7, "TARGET": 32, "STATUS": 6, "BYTES": 9, "REASON": 0}
DETAILS = ("user", "credential", "path", "route", "model", "tool", "input_tokens", "output_tokens")


def show(egress: Client, task_id: str, *, denied: bool, follow: bool, as_json: bool) -> None:
    widths = list(COLUMNS.values())
    shown = False
    for records in pages(egress, task_id, "deny" if denied else None, follow):
        if records and not (shown or as_json):
            print(line(COLUMNS, widths))
        for record in records:
            print(json.dumps(record) if as_json else line(cells(record), widths))
            shown = True
        sys.stdout.flush()
    if not shown:
        warn(f"task {task_id} has no {'denials' if denied else 'audit records'}")


def pages(egress: Client, task_id: str, decision: str | None, follow: bool) -> Iterator[list[Json]]:
    after, failing = None, False
    while True:
        try:
            page = egress.call(
                "GET", task_path(task_id, "audit"), after=after, decision=decision, limit=PAGE_RECORDS
            )
        except UnavailableError as error:
            if not follow or after is None:
                raise
            if not failing:
                warn(f"{error}; trying again")
            failing = True
        else:
            after, failing = page["resume"], False
            yield page["records"]
            if page["next"]:
                continue
            if not follow:
                return
        time.sleep(FOLLOW_SECONDS)


def cells(record: Json) -> tuple[object, ...]:
    details = (f"{name}={record[name]}" for name in DETAILS if record.get(name) is not None)
    return (
        record["time"][:19] + "Z",
        record["decision"],
        record["method"],
        target(record["host"], record["port"]),
        record["status"],
        record["bytes_sent"] + record["bytes_received"],
        " ".join([record["reason"], *details]),
    )
