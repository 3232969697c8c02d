"""Storage, webhooks and Slack, as targets of the conformance suite."""

import functools
import socket
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from daybook.core.content import File
from tests.channels.http_servers import SLACK_TOKEN, WEBHOOK_SECRET, SlackServer, WebhookReceiver
from tests.channels.messages import build_destination, build_message, read_files

TIMEOUT = timedelta(seconds=30)


class _DestinationTarget:
    is_repeat_harmless = True

    def __init__(self, server, **keys):
        self.server, self.keys = server, keys

    def build_fields(self):
        return self.server.build_fields()

    def open_transport(self, timeout=TIMEOUT):
        destination = build_destination(self.build_fields(), **self.keys)
        return replace(
            destination, delivery=destination.delivery.model_copy(update={"timeout": timeout})
        ).open_transport()

    def build_message(self, number):
        attachments = [File("items.csv", "text/csv", b"%d" % number)] if self.keys.get("channel") != "#sales" else []
        return build_message(str(number), subject=str(number), attachments=attachments)


class _ServerTarget(_DestinationTarget):
    """`stop` points the Connection at a port that is bound, and does not listen."""

    closed_socket = None

    def stop(self):
        self.closed_socket = socket.socket()
        self.closed_socket.bind(("127.0.0.1", 0))

    def start(self):
        self.closed_socket.close()
        self.closed_socket = None

    def build_fields(self):
        fields = self.server.build_fields()
        return self.replace_port(fields, self.closed_socket.getsockname()[1]) if self.closed_socket else fields


class DirectoryTarget(_DestinationTarget):
    def build_fields(self):
        return None

    def list_received(self):
        return [int(data) for data in read_files(self.server).values()]


class S3Target(_ServerTarget):
    secret = "s3-secret"

    def replace_port(self, _, port):
        return self.server.build_fields(endpoint_url=f"http://127.0.0.1:{port}")

    def list_received(self):
        faults, self.server.faults = self.server.faults, []
        objects = self.server.read_objects(self.keys["url"].removeprefix("s3://"))
        self.server.faults = faults
        return [int(data) for data in objects.values()]

    def schedule_lost_response(self):
        self.server.faults.append("lose_response")

    def schedule_silence(self):
        self.server.faults.append("stall")

    def revoke_credentials(self):
        self.server.faults.append((403, "InvalidAccessKeyId"))


class SftpTarget(_ServerTarget):
    @property
    def secret(self):
        return self.server.private_key.splitlines()[2]

    def replace_port(self, fields, port):
        return replace(fields, port=port)

    def list_received(self):
        return [int(data) for data in read_files(self.server.root).values()]

    def close_connections(self):
        self.server.close_sessions()

    def revoke_credentials(self):
        self.server.authorized_keys.write_text("")

    def use_invalid_certificate(self):
        from tests.channels.sftp_server import generate_key_pair

        self.server.host_key = generate_key_pair()[1]


class _HttpTarget(_ServerTarget):
    def replace_port(self, fields, port):
        return replace(fields, host=f"http://127.0.0.1:{port}")

    def close_connections(self):
        self.server.close_connections()

    def schedule_lost_response(self):
        self.server.faults[self.final_step].append("lose_response")

    def schedule_silence(self):
        self.server.faults[self.final_step].append("stall")

    def schedule_throttling(self, seconds):
        self.server.faults[self.final_step].append((429, b"", {"Retry-After": seconds}))

    def use_invalid_certificate(self):
        self.server.use_untrusted_certificate()


class WebhookTarget(_HttpTarget):
    secret, final_step = WEBHOOK_SECRET, "hook"

    def list_received(self):
        return [int(payload["data"]["tenant_id"]) for _, payload in self.server.events]

    def revoke_credentials(self):
        self.server.key = b"another"


class SlackTarget(_HttpTarget):
    """Messages for a channel name have no files, so that both final requests are tested."""

    secret, is_repeat_harmless = SLACK_TOKEN, False

    @property
    def final_step(self):
        return "chat.postMessage" if self.keys["channel"] == "#sales" else "files.completeUploadExternal"

    def list_received(self):
        return [int(message.blocks[0]["text"]["text"]) for message in self.server.messages]

    def revoke_credentials(self):
        self.server.default_fault = (200, {"ok": False, "error": "token_revoked"})


@contextmanager
def _open_directory_target():
    with tempfile.TemporaryDirectory() as directory:
        yield DirectoryTarget(Path(directory), type="storage", url=f"file://{directory}/{{{{ tenant.id }}}}")


@contextmanager
def _open_s3_target():
    from tests.channels.s3_server import S3Server

    with S3Server() as server:
        yield S3Target(server, type="storage", url=f"s3://{server.create_bucket()}")


@contextmanager
def _open_sftp_target():
    from tests.channels.sftp_server import SftpServer

    with SftpServer() as server:
        yield SftpTarget(server, type="storage", url="sftp:///~/{{ tenant.id }}")


@contextmanager
def _open_webhook_target():
    with WebhookReceiver() as server:
        yield WebhookTarget(server, type="webhook")


@contextmanager
def _open_slack_target(channel):
    with SlackServer() as server:
        yield SlackTarget(server, type="slack", channel=channel)


TARGETS = {
    "directory": (DirectoryTarget, _open_directory_target),
    "s3": (S3Target, _open_s3_target),
    "sftp": (SftpTarget, _open_sftp_target),
    "webhook": (WebhookTarget, _open_webhook_target),
    "slack-files": (SlackTarget, functools.partial(_open_slack_target, "C000000002")),
    "slack-text": (SlackTarget, functools.partial(_open_slack_target, "#sales")),
}
