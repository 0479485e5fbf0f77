"""The operator's registry, as buildah and skopeo see it."""

import base64
import hashlib
import json
import re
import shutil
from pathlib import Path

from .programs import Failure, run

# Some registries refuse access to a repository that does not exist yet. A real refusal shows at the push.
NOT_FOUND = re.compile(r"manifest unknown|name unknown|not found|access to the (requested )?resource", re.I)
ECR = re.compile(r"[0-9]+\.dkr[.-]ecr[.-]")


def push_failure(failure: Failure, repository: str) -> Failure:
    if not re.search(r"name unknown|does not exist in the registry", str(failure), re.I):
        return failure
    name = repository.partition("/")[2]
    how = f": aws ecr create-repository --repository-name {name}" if ECR.match(repository) else ""
    return Failure(f"{failure}\nThis registry makes no repository on a push. Create {repository} first{how}")


def docker_config(registry: str, username: str, password: str) -> str:
    login = base64.b64encode(f"{username.strip()}:{password.strip()}".encode()).decode()
    return json.dumps({"auths": {registry.partition("/")[0]: {"auth": login}}})


def repository_of(reference: str) -> str:
    return re.sub(r"(:[^:/@]+)?(@.*)?$", "", reference, count=1)


class Registry:
    """Keeps the login and the CA in `scratch`, so that neither is on a command line or left behind."""

    def __init__(self, scratch: Path, name: str, username: str, password: str, ca_file: str) -> None:
        self.name = name
        self.flags: list[str] = []
        if username:
            (scratch / "auth.json").write_text(docker_config(self.name, username, password))
            self.flags += ["--authfile", str(scratch / "auth.json")]
        if ca_file:
            (scratch / "certs").mkdir()
            shutil.copyfile(ca_file, scratch / "certs/ca.crt")
            self.flags += ["--cert-dir", str(scratch / "certs")]

    def pin(self, reference: str) -> str:
        """`reference` by digest. Fails if the registry does not have it."""
        if "@" in reference:
            return f"{repository_of(reference)}@{reference.partition('@')[2]}"
        manifest = run("skopeo", "inspect", "--raw", *self.flags, f"docker://{reference}")
        return f"{repository_of(reference)}@sha256:{hashlib.sha256(manifest.encode()).hexdigest()}"

    def find(self, reference: str) -> str | None:
        try:
            return self.pin(reference)
        except Failure as failure:
            if NOT_FOUND.search(str(failure)):
                return None
            raise
