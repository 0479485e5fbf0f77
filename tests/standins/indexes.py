"""Writes static package indexes. `indexes.py FOLDER URL COUNT` names them probe0, probe1, …"""

import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def python_package(folder, name):
    wheel, archive = f"{name}-1.0-py3-none-any.whl", io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr(f"{name}.py", "print('hello')")
        files.writestr(
            f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        )
        files.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files.writestr(f"{name}-1.0.dist-info/RECORD", "")
    write(folder / "pypi" / name / wheel, archive.getvalue())
    write(folder / "pypi" / name / "index.html", f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')


def npm_package(folder, url, name):
    manifest, archive = {"name": name, "version": "1.0.0"}, io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as files:
        for file, text in (("package.json", json.dumps(manifest)), ("index.js", "console.log('hello')")):
            entry = tarfile.TarInfo(f"package/{file}")
            entry.size = len(text)
            files.addfile(entry, io.BytesIO(text.encode()))
    write(folder / "tarballs" / f"{name}.tgz", archive.getvalue())
    dist = {"tarball": f"{url}/tarballs/{name}.tgz", "shasum": hashlib.sha1(archive.getvalue()).hexdigest()}
    listing = {
        "name": name,
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": manifest | {"dist": dist}},
    }
    write(folder / "npm" / name, json.dumps(listing | {"time": {"1.0.0": "2020-01-01T00:00:00Z"}}))


def maven_parent(folder):
    fields = "<groupId>example</groupId><artifactId>probe</artifactId><version>1</version>"
    pom = f"<project><modelVersion>4.0.0</modelVersion>{fields}<packaging>pom</packaging></project>"
    write(folder / "maven/example/probe/1/probe-1.pom", pom)
    write(folder / "maven/example/probe/1/probe-1.pom.sha1", hashlib.sha1(pom.encode()).hexdigest())


def write_indexes(folder, url, count):
    for number in range(int(count)):
        python_package(Path(folder), f"probe{number}")
        npm_package(Path(folder), url, f"probe{number}")
    maven_parent(Path(folder))


if __name__ == "__main__":
    write_indexes(*sys.argv[1:])
