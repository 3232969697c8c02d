import pytest

from tests.channels.http_servers import SlackServer, WebhookReceiver


@pytest.fixture(scope="session")
def s3():
    from tests.channels.s3_server import S3Server

    with S3Server() as server:
        yield server


@pytest.fixture
def sftp(tmp_path, monkeypatch):
    from tests.channels.sftp_server import SftpServer

    # The user's own known_hosts must not take part.
    monkeypatch.setenv("HOME", str(tmp_path))
    with SftpServer() as server:
        yield server


@pytest.fixture
def receiver():
    with WebhookReceiver() as server:
        yield server


@pytest.fixture
def slack():
    with SlackServer() as server:
        yield server
