from tests.unit.podinit.namespaces import cluster, pod  # noqa: F401
