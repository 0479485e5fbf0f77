"""Compiles an image's Python files ahead of time: its root file system is read-only when it runs."""

import re
import sys
import tarfile
from pathlib import Path

from .programs import Failure, run

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
UNUSED = "site-packages|test|idlelib|tkinter|turtledemo|ensurepip|pydoc_data"
LIBRARY_SOURCE = re.compile(rf"(.*/)?lib(64)?/python{re.escape(PYTHON_VERSION)}/(?!({UNUSED})/).*\.py")


def compile_folder(folder: Path) -> None:
    # Builds reset every timestamp, which would make ordinary bytecode look stale.
    options = ("-q", "--invalidation-mode=unchecked-hash", "-s", str(folder))
    run(sys.executable, "-m", "compileall", *options, str(folder))


def compile_standard_library(root_archive: Path, destination: Path, image: str) -> None:
    """Leaves only bytecode in `destination`, at the paths that it has in the image."""
    with tarfile.open(root_archive) as archive:
        sources = [member for member in archive if member.isfile() and LIBRARY_SOURCE.fullmatch(member.name)]
        if not any(member.name.endswith(f"/python{PYTHON_VERSION}/os.py") for member in sources):
            raise Failure(
                f"The base image {image} has no Python {PYTHON_VERSION}. "
                f"Set sandgate_base_image to one that has, such as python:{PYTHON_VERSION}-slim."
            )
        archive.extractall(destination, sources, filter="data")
    compile_folder(destination)
    for source in list(destination.rglob("*.py")):
        source.unlink()
