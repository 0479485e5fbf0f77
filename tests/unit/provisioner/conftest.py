from contextlib import ExitStack

import pytest

from tests.unit.provisioner.control_plane import ControlPlane
from tests.unit.provisioner.release import Release


@pytest.fixture(scope="package")
def plane(tmp_path_factory):
    with ExitStack() as stack:
        yield ControlPlane(stack, tmp_path_factory.mktemp("control-plane"))


def installer(plane, tmp_path_factory):
    with ExitStack() as stack:
        yield lambda values, **options: Release(
            stack, plane, tmp_path_factory.mktemp("release"), values, **options
        )


@pytest.fixture
def install(plane, tmp_path_factory):
    yield from installer(plane, tmp_path_factory)


@pytest.fixture(scope="module")
def install_for_module(plane, tmp_path_factory):
    yield from installer(plane, tmp_path_factory)
