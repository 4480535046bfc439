import pytest

from tests.support.hosts.cluster import HostCluster


@pytest.fixture
def hosts(oko):
    """Request it before `oko` has a service, which must find the cluster's `ssh` on its PATH."""
    with HostCluster(oko) as cluster:
        yield cluster
