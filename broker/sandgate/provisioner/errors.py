"""Why a request was not carried out."""


class ApiError(Exception):
    """Becomes the HTTP answer, with the message as its `detail`."""

    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = headers


class ClusterError(ApiError):
    """Always a 5xx: the Gateway takes a 404 as leave to delete a sandbox."""

    def __init__(self, detail: str, cluster_status: int | None = None) -> None:
        super().__init__(502 if cluster_status else 503, f"Kubernetes API: {detail}")
        self.cluster_status = cluster_status
