"""`sandgate status`: the provisioner's sandboxes joined with the egress broker's tasks."""

from datetime import UTC, datetime

from sandgate.console.client import Client, CommandError, Json
from sandgate.console.display import age, print_json, print_table, target, warn
from sandgate.contract.connector import SIDECAR_SUFFIX

HEADER = ("SANDBOX", "USER", "STATUS", "AGE", "POLICY", "RECENT DENIALS")
SHOWN = 3


def show(provisioner: Client, egress: Client | None, as_json: bool) -> int:
    """If one service fails, show what the other knows, and exit 1."""
    errors: list[str] = []
    sandboxes = fetch(provisioner, "/api/sandboxes", "sandboxes", errors)
    tasks = fetch(egress, "/broker/tasks", "tasks", errors, denials="1") if egress else []
    report = join(sandboxes or [], tasks or [])
    if as_json:
        print_json({**report, "errors": errors})
    elif report["sandboxes"] or report["other_tasks"]:
        absent = "(egress off)" if egress is None else "(unknown)" if tasks is None else "(no access)"
        print_table([HEADER, *rows(report, absent, datetime.now(UTC))])
    elif not errors:
        print("No sandboxes.")
    for error in errors:
        warn(error)
    return 1 if errors else 0


def fetch(client: Client, path: str, key: str, errors: list[str], **query: str) -> list[Json] | None:
    try:
        return list(client.call("GET", path, None, **query)[key])
    except CommandError as error:
        errors.append(str(error))
        return None


def join(sandboxes: list[Json], tasks: list[Json]) -> Json:
    unclaimed = {task["task_id"]: task for task in tasks}
    joined = [
        {
            **sandbox,
            "policy": unclaimed.pop(sandbox["sandbox_id"], None),
            "sidecar_policy": unclaimed.pop(sandbox["sandbox_id"] + SIDECAR_SUFFIX, None),
        }
        for sandbox in sandboxes
    ]
    return {"sandboxes": joined, "other_tasks": list(unclaimed.values())}


def rows(report: Json, absent: str, now: datetime) -> list[tuple[object, ...]]:
    sandboxes = [
        (
            sandbox["sandbox_id"],
            sandbox.get("user_id"),
            sandbox["status"],
            sandbox.get("created_at") and age(sandbox["created_at"], now),
            grants(sandbox["policy"]) if sandbox["policy"] else absent,
            summary(denials(sandbox["policy"]) + denials(sandbox["sidecar_policy"], "sidecar: ")),
        )
        for sandbox in report["sandboxes"]
    ]
    others = [
        (
            task["task_id"],
            task.get("user"),
            "(task only)",
            age(task["created_at"], now),
            grants(task),
            summary(denials(task)),
        )
        for task in report["other_tasks"]
    ]
    return [*sandboxes, *others]


def grants(policy: Json) -> str:
    routes = [f"{kind}/{route}" for kind in ("llm", "mcp") for route in policy[kind]]
    credentials = [f"credential/{name}" for name in policy.get("credentials", [])]
    return summary(policy["allow_egress_hosts"] + credentials + routes) or "(nothing allowed)"


def denials(policy: Json | None, prefix: str = "") -> list[str]:
    recent = policy["recent_denials"] if policy else []
    return [
        f"{prefix}{target(denial['host'], denial['port']) or '-'} ({denial['count']})" for denial in recent
    ]


def summary(items: list[str]) -> str:
    return ", ".join(items[:SHOWN]) + (f" +{len(items) - SHOWN} more" if len(items) > SHOWN else "")
