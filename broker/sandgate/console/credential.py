"""`sandgate credential`."""

import getpass
import sys
from urllib.parse import quote

from sandgate.console.client import Client, CommandError
from sandgate.console.display import print_json, print_table, printable
from sandgate.contract.key_text import MAX_KEY_BYTES


def set_key(egress: Client, user: str, name: str, as_json: bool) -> None:
    result = egress.call("PUT", key_path(user, name), {"value": read_key()})
    if as_json:
        print_json(result)
    else:
        print(f"Stored {printable(user)}'s key for {name}.")


def delete(egress: Client, user: str, name: str, as_json: bool) -> None:
    result = egress.call("DELETE", key_path(user, name))
    if as_json:
        print_json(result)
    elif result["deleted"]:
        print(f"Deleted {printable(user)}'s key for {name}.")
    else:
        print(f"{printable(user)} has no key for {name}.")


def show(egress: Client, user: str | None, as_json: bool) -> None:
    result = egress.call("GET", "/broker/credentials", user=user)
    if as_json:
        print_json(result)
    elif rows := [(key["user"], key["name"], key["updated_at"][:19] + "Z") for key in result["credentials"]]:
        print_table([("USER", "CREDENTIAL", "UPDATED"), *rows])
    else:
        print("No stored keys.")


def read_key() -> str:
    """Never from an argument, which the shell's history and the list of processes would show."""
    try:
        if sys.stdin.isatty():
            return getpass.getpass("Key: ")
        content = sys.stdin.buffer.read(MAX_KEY_BYTES + 1)
        if len(content) > MAX_KEY_BYTES:
            raise CommandError(f"the key is larger than {MAX_KEY_BYTES} bytes")
        return content.decode()
    except EOFError:
        raise CommandError("no key was given") from None
    except UnicodeDecodeError:
        raise CommandError("the key must be text, saved as UTF-8") from None


def key_path(user: str, name: str) -> str:
    user, name = (quote(part, safe="", errors="replace") for part in (user, name))
    return f"/broker/users/{user}/credentials/{name}"
