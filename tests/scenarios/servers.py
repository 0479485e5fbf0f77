"""The credentials scenario's Gitea and MinIO, reached directly: to set them up, and to see what happened."""

import secrets
import ssl

import botocore.session
import httpx
from botocore.config import Config
from local import NODE

CERTIFICATE = NODE / "credentials.crt"
GITEA, MINIO = "https://gitea.credentials.svc", "https://minio.credentials.svc"


def address(release):
    release.kubectl("wait", "--for=condition=Ready", "pod/servers", "--timeout=120s")
    return release.get("pod", "servers")["status"]["podIP"]


class Gitea:
    """ann and bob may write to team/app and team/other. mallory may too, and owns mallory/loot."""

    def __init__(self, release):
        self._release = release
        trust = ssl.create_default_context(cafile=CERTIFICATE)
        trust.check_hostname = False
        self._http = httpx.Client(
            base_url=f"https://{address(release)}:3000/api/v1", verify=trust, trust_env=False
        )
        self.tokens = {name: self._add_account(name) for name in ("team", "ann", "bob", "mallory")}
        for owner, name in (("team", "app"), ("team", "other"), ("mallory", "loot")):
            self.call(
                "POST", "user/repos", owner, name=name, private=True, auto_init=True, default_branch="main"
            )
            for account in ("ann", "bob", "mallory") if owner == "team" else ():
                self.call("PUT", f"repos/team/{name}/collaborators/{account}", permission="write")

    def call(self, method, path, account="team", **body):
        headers = {"Authorization": f"token {self.tokens[account]}"}
        answer = self._http.request(method, path, json=body or None, headers=headers, timeout=30)
        return answer.raise_for_status().content and answer.json()

    def refs(self, repository):
        found = self.call("GET", f"repos/{repository}/git/refs", repository.partition("/")[0])
        return {ref["ref"]: ref["object"]["sha"] for ref in found if not ref["ref"].startswith("refs/pull/")}

    def _add_account(self, name):
        output = self._release.kubectl(
            *("exec", "servers", "--container=gitea", "--", "gitea", "--config=/data/app.ini"),
            *("admin", "user", "create", f"--username={name}", f"--email={name}@example.com"),
            *(f"--password={secrets.token_hex(8)}", "--must-change-password=false"),
            *("--access-token", "--access-token-scopes=all"),
        )
        return next(line for line in output.splitlines() if line.startswith("Access token")).split()[-1]


def object_store(release, key):
    """An S3 client. It does not verify, since the certificate has names and the test has only an address."""
    key_id, secret = key.split(":")
    return botocore.session.get_session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=f"https://{address(release)}:9000",
        aws_access_key_id=key_id,
        aws_secret_access_key=secret,
        verify=False,
        config=Config(proxies={}),
    )
