from tests.unit.egress.state.conftest import *  # noqa: F403
