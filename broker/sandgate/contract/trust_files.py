"""The files of trusted authorities that the init step writes, and the provisioner points clients at."""

BUNDLE = "ca-bundle.pem"  # the public authorities, the operator's and the broker's
ADDED = "ca-added.pem"  # the last two alone
KEY_STORE = "ca-bundle.jks"
KEY_STORE_PASSWORD = "changeit"  # as Java's own: it guards no secret
