"""Arguments and settings of `sandgate policy`, `credential`, `audit` and `status`."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import wraps
from io import TextIOWrapper

from sandgate.console import audit as audit_command
from sandgate.console import credential as credential_command
from sandgate.console import policy as policy_command
from sandgate.console import status as status_command
from sandgate.console.client import Client, CommandError
from sandgate.console.display import warn

Command = Callable[[list[str]], int]
KEY_NOTE = "The API key is read from $SANDGATE_API_KEY."


def reporting_errors(command: Command) -> Command:
    @wraps(command)
    def run(arguments: list[str]) -> int:
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            exit_code = command(arguments)
            sys.stdout.flush()
        except CommandError as error:
            warn(error)
            return 1
        except KeyboardInterrupt:
            return 130
        except BrokenPipeError:  # `| head`; without this, Python complains again when it flushes at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        return exit_code

    return run


@reporting_errors
def policy(arguments: list[str]) -> int:
    parser = ArgumentParser(
        "sandgate policy", description="Show, widen or revoke a task's policy.", epilog=KEY_NOTE
    )
    parser.add_argument("action", choices=["show", "allow", "revoke"])
    add_task(parser)
    parser.add_argument(
        "hosts",
        nargs="*",
        default=[],
        metavar="HOST",
        help="for allow: example.com, '*.example.com' or example.com:8443",
    )
    add_common(parser)
    options = parser.parse_intermixed_args(arguments)
    if bool(options.hosts) != (options.action == "allow"):
        parser.error(f"{options.action} takes no hosts" if options.hosts else "allow needs at least one host")
    egress = client("egress broker", options.url)
    if options.action == "allow":
        policy_command.allow(egress, options.task, options.hosts, options.json)
    elif options.action == "revoke":
        policy_command.revoke(egress, options.task, options.json)
    else:
        policy_command.show(egress, options.task, options.json)
    return 0


@reporting_errors
def credential(arguments: list[str]) -> int:
    parser = ArgumentParser(
        "sandgate credential",
        description="Set, delete or list users' keys. `set` reads the key from stdin.",
        epilog=KEY_NOTE,
    )
    parser.add_argument("action", choices=["set", "delete", "list"])
    parser.add_argument("user", nargs="?", metavar="USER", help="optional for list")
    parser.add_argument("name", nargs="?", metavar="NAME", help="a credential, llm.ROUTE or mcp.ROUTE")
    add_common(parser)
    options, more = parser.parse_known_intermixed_args(arguments)
    if more:  # argparse would repeat them, and one may be the key
        parser.error("too many arguments; the key is read from stdin")
    if options.action == "list" and options.name:
        parser.error("list takes at most a USER")
    if options.action != "list" and not (options.user and options.name):
        parser.error(f"{options.action} needs a USER and a NAME")
    egress = client("egress broker", options.url)
    if options.action == "set":
        credential_command.set_key(egress, options.user, options.name, options.json)
    elif options.action == "delete":
        credential_command.delete(egress, options.user, options.name, options.json)
    else:
        credential_command.show(egress, options.user, options.json)
    return 0


@reporting_errors
def audit(arguments: list[str]) -> int:
    parser = ArgumentParser(
        "sandgate audit", description="Show a task's requests, oldest first.", epilog=KEY_NOTE
    )
    add_task(parser)
    parser.add_argument("--denied", action="store_true", help="only the denied requests")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing records as they arrive")
    add_common(parser)
    options = parser.parse_args(arguments)
    egress = client("egress broker", options.url)
    audit_command.show(
        egress, options.task, denied=options.denied, follow=options.follow, as_json=options.json
    )
    return 0


@reporting_errors
def status(arguments: list[str]) -> int:
    parser = ArgumentParser(
        "sandgate status", description="Show the sandboxes and their policies.", epilog=KEY_NOTE
    )
    add_url(parser, "--provisioner-url", "SANDGATE_PROVISIONER_URL", "http://127.0.0.1:8002")
    add_common(parser)
    options = parser.parse_args(arguments)
    egress = client("egress broker", options.url) if options.url else None
    return status_command.show(client("provisioner", options.provisioner_url), egress, options.json)


def add_task(parser: ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="a sandbox id, ID.sidecar, or any other task id")


def add_common(parser: ArgumentParser) -> None:
    add_url(parser, "--url", "SANDGATE_EGRESS_URL", "http://127.0.0.1:8081")
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_url(parser: ArgumentParser, flag: str, variable: str, default: str) -> None:
    parser.add_argument(
        flag, default=os.environ.get(variable, default), help=f"default: ${variable} or {default}"
    )


def client(name: str, url: str) -> Client:
    api_key = os.environ.get("SANDGATE_API_KEY", "").strip()
    if not api_key:
        raise CommandError("SANDGATE_API_KEY is not set")
    if not (api_key.isascii() and api_key.isprintable()):
        raise CommandError("SANDGATE_API_KEY must be one line of ASCII")
    return Client(name, url.strip(), api_key)
