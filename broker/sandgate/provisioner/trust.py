"""The variables that lead unmodified clients to the authorities that the init step wrote."""

from sandgate.contract import trust_files

JAVA_OPTIONS = "JAVA_TOOL_OPTIONS"
# SSL_CERT_DIR is left alone: through it OpenSSL, curl, git and Go still trust what the image itself does.
READERS_OF_THE_BUNDLE = (
    "SSL_CERT_FILE",  # OpenSSL, Go, Python's ssl, httpx, uv
    "REQUESTS_CA_BUNDLE",  # requests, pip, twine
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
)


def trust_variables(folder: str) -> dict[str, str]:
    return dict.fromkeys(READERS_OF_THE_BUNDLE, f"{folder}/{trust_files.BUNDLE}") | {
        "NODE_EXTRA_CA_CERTS": f"{folder}/{trust_files.ADDED}",
        JAVA_OPTIONS: (
            f"-Djavax.net.ssl.trustStore={folder}/{trust_files.KEY_STORE}"
            f" -Djavax.net.ssl.trustStorePassword={trust_files.KEY_STORE_PASSWORD}"
        ),
    }
