"""Runs the programs that the modules drive."""

import os
import subprocess
from collections.abc import Mapping


class Failure(Exception):
    """Something that the operator must put right; the message names it."""


def run(*argv: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(
        argv, input=stdin, capture_output=True, text=True, env={**os.environ, **(env or {})}
    )
    if done.returncode:
        raise Failure(f"{argv[0]}: {done.stderr.strip() or f'exit code {done.returncode}'}")
    return done.stdout
