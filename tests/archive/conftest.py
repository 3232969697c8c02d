import pytest

from tests.archive.stores import DirectoryArchive, S3Archive, S3Server
from tests.monitoring.conftest import serve  # noqa: F401


@pytest.fixture(scope="session")
def s3_server():
    with S3Server() as server:
        yield server


@pytest.fixture
def archive(site, tmp_path):
    return DirectoryArchive(site, tmp_path / "archive")


@pytest.fixture
def s3_archive(site, s3_server):
    yield S3Archive(site, s3_server)
    s3_server.hook = None


@pytest.fixture(params=["archive", "s3_archive"])
def any_archive(request):
    return request.getfixturevalue(request.param)
