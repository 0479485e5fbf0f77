"""The authorities that a PostgreSQL server's certificate is checked against. libpq takes one file."""

import atexit
import os
import ssl
import tempfile
from pathlib import Path

import sqlalchemy as sa

LIBPQ_DEFAULT = "~/.postgresql/root.crt"


def with_authorities(url: sa.URL, ca_file: Path | None) -> sa.URL:
    """Unless the operator has told libpq of a file already."""
    mode = url.query.get("sslmode")
    own = url.query.get("sslrootcert", "system") != "system" or "PGSSLROOTCERT" in os.environ
    if mode not in ("verify-ca", "verify-full") or own or os.path.exists(os.path.expanduser(LIBPQ_DEFAULT)):
        return url
    # verify-ca checks no name, so any public certificate at all would pass it.
    public = ssl.get_default_verify_paths().cafile if mode == "verify-full" else None
    with tempfile.NamedTemporaryFile(prefix="sandgate-", suffix=".pem", delete=False) as bundle:
        bundle.write(b"\n".join(Path(file).read_bytes() for file in (public, ca_file) if file))
    atexit.register(Path(bundle.name).unlink, missing_ok=True)
    return url.update_query_dict({"sslrootcert": bundle.name})
