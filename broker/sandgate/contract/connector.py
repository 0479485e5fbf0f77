"""What the init step, the connector and the egress broker agree on for clients that use no proxy."""

RESOLVER = "127.0.0.53"  # the pod's name server
PORT = 8790  # on loopback, for redirected look-ups and connections
# A look-up is answered from 28.0.0.0/8, which is not routed on the internet. Programs that guard against
# request forgery, lark-cli among them, refuse every range that is set aside for private use.
PLACEHOLDER_OCTET = 28
LOOKUP_TARGET = b"/broker/dns?dns="  # then the query, as in RFC 8484
# Names the host when an answer ends in an address, which the connector is to fill in.
HOST_HEADER = b"X-Sandgate-Host"
ANSWER_SECONDS = 5
SIDECAR_SUFFIX = ".sidecar"  # of the sidecar's task, after the sandbox's
