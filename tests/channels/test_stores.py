"""Each store against a server: a directory, moto's S3, OpenSSH, and loopback Cloud Storage and Azure."""

import errno
import io
import json
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import paramiko
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from daybook.channels.outcomes import Accepted, Deferred, Dropped, Outage, Refused
from daybook.config.connections import ConnectionFields
from daybook.core.content import File
from daybook.core.errors import BadInput
from daybook.storage import open_store
from daybook.storage.file_store import MissingFileError, StorageError
from daybook.storage.local_store import LocalStore
from tests.channels.http_servers import AzureServer, GcsServer
from tests.channels.messages import CSV, build_destination, build_message, deliver_message, read_files, send_message
from tests.channels.sftp_server import SftpServer, generate_key_pair

TIMEOUT = timedelta(seconds=60)
TEMPLATE = "{{ tenant.id }}/{{ report_date }}"
PATH = "t1/2026-03-10/usage__items.csv"


@pytest.fixture
def gcs():
    with GcsServer() as server:
        pem_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        key = {
            "type": "service_account",
            "client_email": "daybook@acme.example",
            "project_id": "acme",
            "token_uri": f"{server.url}/token",
            "private_key": rsa.generate_private_key(65537, 2048).private_bytes(*pem_format).decode(),
        }
        extra = {"keyfile_dict": json.dumps(key), "endpoint_url": server.url}
        server.fields = ConnectionFields("google_cloud_platform", extra=extra)
        yield server


@pytest.fixture
def azure():
    with AzureServer() as server:
        yield server


@pytest.fixture(params=["file", "s3", "sftp", "gs", "az"])
def target(request, tmp_path):
    """The URL, the Connection, and a function that reads the files without the code under test."""
    if request.param == "file":
        return f"file://{tmp_path}", None, lambda: read_files(tmp_path)
    server = request.getfixturevalue({"gs": "gcs", "az": "azure"}.get(request.param, request.param))
    if request.param == "sftp":
        return server.url, server.build_fields(), lambda: read_files(server.root)
    if request.param == "az":
        return "az://exports", server.build_fields(), lambda: server.objects
    if request.param == "gs":
        return "gs://exports", server.fields, lambda: server.objects
    bucket = server.create_bucket()
    return f"s3://{bucket}", server.build_fields(), lambda: server.read_objects(bucket)


def test_store_writes_replaces_lists_and_deletes(target):
    url, fields, read_target = target
    large = bytes(range(256)) * 2000

    with open_store(f"{url}/root", fields, TIMEOUT) as store:
        store.check_access()
        assert (store.list_files(), read_target()) == ([], {})
        for path, data in [("a/b/one", b"first version"), ("a/b/one", b"1"), ("a/large", large), ("ab/empty", b"")]:
            store.write_file(path, data)
        assert read_target() == {"root/a/b/one": b"1", "root/a/large": large, "root/ab/empty": b""}
        assert store.read_file("a/large") == large
        assert store.list_files("a") == ["a/b/one", "a/large"]
        store.delete_files(["a/b/one", "a/missing"])
        store.delete_empty_directory("a/b")
        store.delete_empty_directory("a")
        with pytest.raises(MissingFileError):
            store.read_file("a/b/one")
        with pytest.raises(StorageError):
            store.write_file("../outside", b"")

    assert sorted(read_target()) == ["root/a/large", "root/ab/empty"]


def test_repeated_delivery_leaves_one_copy_inside_the_tenant_directory(target):
    url, fields, read_target = target
    destination = build_destination(fields, type="storage", url=f"{url}/out/{TEMPLATE}")
    attachment = File("Übersicht #1 [x].csv", "text/csv", b"other")
    messages = [build_message(), build_message(), build_message("../t1", attachments=[attachment])]

    outcomes = [deliver_message(destination, message) for message in messages]

    assert outcomes[:2] == [Accepted(f"Wrote 1 file to {url}/out/t1/2026-03-10")] * 2
    assert read_target() == {
        f"out/{PATH}": CSV.data,
        "out/%2E.%2Ft1/2026-03-10/usage__Übersicht %231 %5Bx%5D.csv": b"other",
    }


def test_report_without_attachments_is_written_as_html_with_its_images(tmp_path):
    chart = File("chart-1.png", "image/png", b"png")
    message = build_message(attachments=[], html='<img src="cid:chart-1.png">', images=[chart])

    deliver_message(build_destination(type="storage", url=f"file://{tmp_path}/{TEMPLATE}"), message)

    assert read_files(tmp_path) == {"t1/2026-03-10/usage__report.html": b'<img src="data:image/png;base64,cG5n">'}


def test_empty_tenant_column_refuses_only_that_delivery(tmp_path):
    destination = build_destination(type="storage", url=f"file://{tmp_path}/{{{{ tenant.partner }}}}")

    outcome = deliver_message(destination, build_message(columns={"partner": None}))

    assert outcome == Refused("url: the tenant's column partner is empty. Set it in the tenant list.")
    assert outcome.signature is None


def test_failed_local_write_keeps_the_old_file_and_leaves_no_other(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "")

    store = open_store(f"file://{tmp_path}", None, TIMEOUT)
    store.write_file("a", b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)

    with pytest.raises(StorageError, match="No space left on device") as error:
        store.write_file("a", b"new")

    assert not error.value.may_be_path_specific
    assert read_files(tmp_path) == {"a": b"old"}


def test_concurrent_writers_create_the_same_directories(tmp_path):
    store = open_store(f"file://{tmp_path}", None, TIMEOUT)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: store.write_file(f"{index // 8}/a/b/{index}", b""), range(32)))

    assert len(read_files(tmp_path)) == 32
    assert store.list_directories() == ["0", "1", "2", "3"]


@pytest.mark.parametrize(("existing", "alias"), [("acme", "ACME"), ("Acme", "acme")])
def test_directory_is_refused_where_the_file_system_ignores_case(tmp_path, monkeypatch, existing, alias):
    def has_path_ignoring_case(_, full_path):
        return full_path.lower() in {str(path).lower() for path in (tmp_path, *tmp_path.iterdir())}

    monkeypatch.setattr(LocalStore, "_has_path", has_path_ignoring_case)
    destination = build_destination(type="storage", url=f"file://{tmp_path}/{{{{ tenant.id }}}}")

    assert isinstance(deliver_message(destination, build_message(existing)), Accepted)
    outcome = deliver_message(destination, build_message(alias))

    assert "has that name in another spelling" in outcome.if_isolated.reply
    assert list(read_files(tmp_path)) == [f"{existing}/2026-03-10__usage__items.csv"]


def test_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)

    with pytest.raises(BadInput, match=r"needs the module s3fs. Install airflow-daybook\[s3\]"):
        open_store("s3://exports", None, TIMEOUT)


@pytest.mark.parametrize(
    ("fault", "expected", "may_be_one_tenant"),
    [
        ((403, "AccessDenied"), "the server returned AccessDenied", True),
        ((403, "InvalidAccessKeyId"), "the server returned InvalidAccessKeyId", False),
        ((404, "NoSuchBucket"), "the server returned NoSuchBucket", False),
        ((503, "SlowDown"), "the server returned SlowDown", False),
        ("lose_response", "failed", False),
    ],
)
def test_s3_fault_is_an_outage_after_one_request(s3, fault, expected, may_be_one_tenant):
    bucket = s3.create_bucket()
    destination = build_destination(s3.build_fields(), type="storage", url=f"s3://{bucket}/{TEMPLATE}")
    s3.faults.append(fault)

    outcome = deliver_message(destination)

    assert isinstance(outcome, Outage) and expected in outcome.reply and "response-secret" not in outcome.reply
    assert isinstance(outcome.if_isolated, Deferred) == may_be_one_tenant
    assert len(s3.requests) == 1
    assert isinstance(deliver_message(destination), Accepted)
    assert s3.read_objects(bucket) == {PATH: CSV.data}
    assert s3.client.head_object(Bucket=bucket, Key=PATH)["ContentType"] == "text/csv"


def test_s3_write_stops_at_the_timeout(s3):
    store = open_store(f"s3://{s3.create_bucket()}", s3.build_fields(), timedelta(seconds=0.5))
    s3.faults.append("stall")

    with pytest.raises(StorageError, match="timeout"):
        store.write_file("a", b"")


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize("operation", ["check_access", "list_files", "list_directories"])
def test_missing_bucket_is_not_an_empty_one(request, scheme, operation):
    if scheme == "s3":
        (server := request.getfixturevalue("s3")).faults.clear()
    fields = server.build_fields() if scheme == "s3" else request.getfixturevalue("gcs").fields

    with pytest.raises(StorageError, match="the bucket does not exist"):
        getattr(open_store(f"{scheme}://missing/root", fields, TIMEOUT), operation)()


def test_s3_assumes_the_role_of_the_connection(s3):
    bucket = s3.create_bucket()
    fields = s3.build_fields(
        role_arn="arn:aws:iam::123456789012:role/partner", service_config={"sts": {"endpoint_url": s3.endpoint_url}}
    )

    open_store(f"s3://{bucket}", fields, TIMEOUT).write_file("a", b"1")

    (_, _, sts_authorization), (_, _, s3_authorization) = s3.requests
    assert "Credential=AKIATEST/" in sts_authorization and "/sts/" in sts_authorization
    assert "Credential=ASIA" in s3_authorization


def test_sftp_without_a_known_host_key_attempts_no_login(sftp):
    fields = sftp.build_fields(host_key=None, no_host_key_check=True, allow_host_key_change=True)

    outcome = deliver_message(build_destination(fields, type="storage", url=sftp.url))

    assert isinstance(outcome, Outage) and "is not known" in outcome.reply and "ssh-ed25519 SHA256:" in outcome.reply
    assert "Accepted" not in sftp.log.read_text() and not read_files(sftp.root)


@pytest.mark.parametrize("other_key", [None, ec.generate_private_key(ec.SECP256R1())], ids=["ed25519", "ecdsa"])
def test_sftp_with_another_host_key_attempts_no_login(sftp, tmp_path, other_key):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{sftp.port} {sftp.host_key}\n")

    with pytest.raises(StorageError, match="is not the expected one"):
        open_store(sftp.url, sftp.build_fields(host_key=generate_key_pair(other_key)[1]), TIMEOUT)

    assert "Accepted" not in sftp.log.read_text()


def test_sftp_reads_known_hosts_a_key_file_and_the_login_directory(sftp, tmp_path):
    (known_hosts := tmp_path / "hosts").write_text(f"[127.0.0.1]:{sftp.port} {sftp.host_key}\n")
    key = serialization.load_ssh_private_key(sftp.private_key.encode(), None)
    encryption = serialization.PrivateFormat.OpenSSH.encryption_builder().kdf_rounds(1).build(b"phrase")
    key_bytes = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, encryption)
    (key_file := tmp_path / "key").write_bytes(key_bytes)
    extra = {"known_hosts": str(known_hosts), "key_file": str(key_file), "private_key_passphrase": "phrase"}

    with open_store("sftp:///~/in", replace(sftp.build_fields(), extra=extra), TIMEOUT) as store:
        store.write_file("a", b"1")

    assert read_files(sftp.root) == {"in/a": b"1"}
    assert "Accepted publickey" in sftp.log.read_text()


def test_sftp_accepts_an_rsa_host_key_without_its_type():
    with SftpServer(rsa.generate_private_key(65537, 2048)) as sftp:
        open_store(sftp.url, sftp.build_fields(host_key=sftp.host_key.split()[1]), TIMEOUT).close()


def test_sftp_logs_in_with_a_password():
    """An sshd that is not root cannot verify a password, so this server is paramiko's."""
    private_host_key, host_key = generate_key_pair()

    class PasswordServer(paramiko.ServerInterface):
        def check_auth_password(self, *credentials):
            return paramiko.AUTH_SUCCESSFUL if credentials == ("acme", "s3cret") else paramiko.AUTH_FAILED

        def check_channel_request(self, *_):
            return paramiko.OPEN_SUCCEEDED

    def serve_connection():
        transport = paramiko.Transport(listener.accept()[0])
        transport.add_server_key(paramiko.Ed25519Key.from_private_key(io.StringIO(private_host_key)))
        transport.set_subsystem_handler("sftp", paramiko.SFTPServer)
        transport.start_server(server=PasswordServer())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_connection, daemon=True).start()
        fields = ConnectionFields("sftp", *listener.getsockname(), "acme", "s3cret", extra={"host_key": host_key})
        with open_store("sftp:///", fields, TIMEOUT) as store:
            assert store.is_connected


def test_sftp_refuses_a_wrong_login_and_a_url_for_another_host(sftp):
    with pytest.raises(StorageError, match="the login was refused"):
        open_store(sftp.url, sftp.build_fields(private_key=generate_key_pair()[0]), TIMEOUT)
    with pytest.raises(BadInput, match="names another server"):
        open_store(f"sftp://localhost:{sftp.port}/in", sftp.build_fields(), TIMEOUT)


def test_sftp_connect_stops_at_the_timeout(sftp):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(StorageError, match="did not complete"):
        open_store("sftp:///in", replace(sftp.build_fields(), port=listener.getsockname()[1]), timedelta(seconds=0.2))


def test_sftp_server_without_extensions_still_replaces_a_file(sftp):
    sftp.sftp_options = "-P posix-rename,fsync"

    with open_store(sftp.url, sftp.build_fields(), TIMEOUT) as store:
        store.write_file("a", b"old")
        store.write_file("a", b"new")

    assert read_files(sftp.root) == {"a": b"new"}


@pytest.mark.parametrize("denied_requests", ["mkdir", "open", "write", "posix-rename,rename"])
def test_sftp_fault_at_each_step_leaves_no_file(sftp, denied_requests):
    sftp.sftp_options = f"-P {denied_requests}"
    destination = build_destination(sftp.build_fields(), type="storage", url=f"{sftp.url}/{TEMPLATE}")

    outcome = deliver_message(destination)

    assert isinstance(outcome, Outage) and "Permission denied" in outcome.reply
    assert isinstance(outcome.if_isolated, Deferred)
    assert not read_files(sftp.root)


def test_sftp_transport_survives_one_unwritable_tenant_directory(sftp):
    Path(sftp.root, "locked").mkdir(0o555)
    destination = build_destination(sftp.build_fields(), type="storage", url=f"{sftp.url}/{TEMPLATE}")
    transport = destination.open_transport()

    assert isinstance(send_message(transport, build_message("locked")).if_isolated, Deferred)
    assert isinstance(send_message(transport, build_message()), Accepted)
    sftp.close_sessions()
    assert isinstance(send_message(transport, build_message("t2")), Dropped)
    assert not transport.is_usable
