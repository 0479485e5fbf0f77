"""Runs lark-cli for the sandbox. Settings come from the environment: see docs/reference/lark-cli.md."""

import os
import resource
import signal
import sys

from sandgate import __version__
from sandgate.sidecar import audit
from sandgate.sidecar.profile import Profile
from sandgate.sidecar.server.calls import Sidecar
from sandgate.sidecar.server.listener import MAX_UNFINISHED, Server, listen
from sandgate.sidecar.settings import read_settings


def _raise_file_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = max(soft, min(hard, 2 * MAX_UNFINISHED))
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return files


def serve(arguments: list[str]) -> int:
    if arguments:  # it takes none, and argparse would be a quarter of its start
        import argparse

        argparse.ArgumentParser(prog="sandgate serve", description=__doc__).parse_args(arguments)
    profile = Profile()
    try:
        settings = read_settings(os.environ, profile)
        listener = listen(settings.host, settings.port)
        health = listen("", settings.health_port) if settings.health_port else None
        sidecar = Sidecar(settings, profile)
    except (ValueError, OSError) as error:
        print(f"sandgate: cannot serve: {error}", file=sys.stderr)
        return 1
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sidecar.stopping.set())
    # A handler ends at exec, where being ignored, as under nohup, would pass to the CLI.
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    server = Server(sidecar, listener, health, _raise_file_limit())
    audit.log(
        "start",
        landlock=sidecar.launchers.landlock,
        files="on demand" if sidecar.launchers.on_demand else "by argument",
        version=__version__,
        port=listener.getsockname()[1],
        cli_found=os.access(settings.cli, os.X_OK),
    )
    try:
        server.run()
    finally:
        sidecar.launchers.area.remove()
    return 0
