"""`sandgate policy`."""

from collections.abc import Iterator

from sandgate.console.client import Client, CommandError, Json, task_path
from sandgate.console.display import print_json, print_table, printable
from sandgate.contract.connector import SIDECAR_SUFFIX


def show(egress: Client, task_id: str, as_json: bool) -> None:
    print_policy(egress.call("GET", task_path(task_id, "policy")), as_json)


def allow(egress: Client, task_id: str, hosts: list[str], as_json: bool) -> None:
    print_policy(egress.call("PATCH", task_path(task_id, "policy"), {"add_egress_hosts": hosts}), as_json)


def revoke(egress: Client, task_id: str, as_json: bool) -> None:
    result = egress.call("DELETE", task_path(task_id, "policy"))
    sidecar = task_id + SIDECAR_SUFFIX
    result["live_sidecar"] = sidecar if is_live(egress, sidecar) else None
    if as_json:
        print_json(result)
        return
    print(
        f"Revoked {task_id}." if result["revoked"] else f"{printable(task_id)} has no live policy to revoke."
    )
    if result["live_sidecar"]:
        print(
            "Its sidecar has a separate identity, so lark-cli still works. To end that too:\n"
            f"  sandgate policy revoke {sidecar}"
        )


def is_live(egress: Client, task_id: str) -> bool:
    try:
        egress.call("GET", task_path(task_id, "policy"))
    except CommandError as error:
        if error.status not in (400, 404):
            raise
        return False
    return True


def print_policy(policy: Json, as_json: bool) -> None:
    if as_json:
        print_json(policy)
    else:
        print_table(list(policy_rows(policy)))


def policy_rows(policy: Json) -> Iterator[tuple[str, object]]:
    yield "Task", policy["task_id"]
    yield "User", policy.get("user")
    yield "Created", policy["created_at"]
    yield "Expires", policy["expires_at"]
    yield "Address", policy["client_address"]
    for host in policy["allow_egress_hosts"] or ["(none)"]:
        yield "Host", host
    yield "Credentials", listed(policy.get("credentials", []))
    yield "LLM routes", listed(policy["llm"])
    yield "Models", listed(policy.get("llm_models", ["(any)"]))
    yield "MCP routes", listed(policy["mcp"])
    for route, tools in policy.get("mcp_tools", {}).items():
        yield f"Tools of {route}", listed(tools)
    yield "Requests a minute", policy.get("requests_per_minute", "(no limit)")
    yield "Tokens", f"{policy['tokens_used']} of {policy.get('max_total_tokens', '(no limit)')}"


def listed(names: list[str]) -> str:
    return ", ".join(names) or "(none)"
