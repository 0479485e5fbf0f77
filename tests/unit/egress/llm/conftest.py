from tests.unit.egress.routes import *  # noqa: F403
