"""Fills in placeholders.toml for a sandbox's credentials."""

import re
import tomllib
from pathlib import Path
from string import Template

from pydantic import BaseModel

from sandgate.contract.hosts import normalise_rule
from sandgate.provisioner.settings import Credential

type Texts = dict[str, str]


class Preset(BaseModel, extra="forbid"):
    variables: Texts = {}
    path_lists: Texts = {}
    files: Texts = {}
    usual_hosts: str = ""
    elsewhere: Texts = {}


PRESETS = {
    name: Preset.model_validate(table)
    for name, table in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items()
}


def placeholders(credentials: dict[str, Credential], folder: str) -> tuple[Texts, Texts]:
    """The variables, and the files that belong in `folder`."""
    variables: Texts = {}
    files: Texts = {}
    for name, credential in credentials.items():
        preset = PRESETS.get(credential.preset or "", Preset())
        hosts = [normalise_rule(rule) for rule in credential.hosts]
        known = {"name": name, "folder": folder} | facts(credential, hosts)
        unusual = hosts and not any(re.fullmatch(f"({preset.usual_hosts})(:443)?", host) for host in hosts)
        variables = filled(preset.variables | (preset.elsewhere if unusual else {}), known) | variables
        for variable, path in filled(preset.path_lists, known).items():
            variables[variable] = f"{variables[variable]}:{path}" if variable in variables else path
        for file, text in filled(preset.files, known).items():
            files[file] = files.get(file, "") + text
    return variables, files


def facts(credential: Credential, hosts: list[str]) -> Texts:
    known = {"region": credential.region or "us-east-1", "namespace": [*credential.namespaces, "default"][0]}
    if host := next((host for host in hosts if "*" not in host), None):
        plain = credential.allow_plain_http and not host.endswith(":443")
        host = host.removesuffix(":80" if plain else ":443")
        base = host + credential.base_path.rstrip("/")
        known |= {"host": host, "base": base, "url": f"{'http' if plain else 'https'}://{base}"}
    return known


def filled(texts: Texts, known: Texts) -> Texts:
    return {
        Template(name).substitute(known): Template(text).substitute(known)
        for name, text in texts.items()
        if set(Template(text).get_identifiers()) <= known.keys()
    }
