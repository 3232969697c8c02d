"""An archive in a directory and one on moto's S3 server, with the same interface for inspection and faults."""

import json
import logging
import threading
from uuid import uuid4

from daybook.core.keys import Key
from daybook.engine.inspection.sent_reports import ContentSelection, load_sent_report
from tests.installation import DAY

# Every render differs.
RANDOM_ITEMS = "select :tenant_id || '-' || gen_random_uuid() as item"
_ACCESS_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def load_report(site, tenant="t1", day=DAY, **selection):
    with site.open_context() as context:
        return load_sent_report(context, Key(tenant, day, "usage"), ContentSelection(**selection))


def get_attachments(received):
    return {part.get_filename(): part.get_payload(decode=True) for part in received.message.iter_attachments()}


class S3Server:
    """`hook(method)` runs before each request, and denies it by returning True."""

    def __enter__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.hook, self._app = None, create_backend_app("s3")
        self._server = make_server("127.0.0.1", 0, self._handle_request, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _handle_request(self, environ, start_response):
        if self.hook and self.hook(environ["REQUEST_METHOD"]):
            start_response("403 Forbidden", [("Content-Type", "application/xml"), ("Connection", "close")])
            return [_ACCESS_DENIED]
        return self._app(environ, start_response)


class _Archive:
    def configure(self, archive=None, **settings):
        self.site.write_settings(archive=self.section | (archive or {}), **settings)


class DirectoryArchive(_Archive):
    def __init__(self, site, root):
        self.site, self.root, self.section = site, root, {"url": root.as_uri()}
        root.mkdir()
        self.configure()

    def list_paths(self):
        return sorted(str(path.relative_to(self.root)) for path in self.root.rglob("*") if path.is_file())

    def start_outage(self):
        self.root.rename(self.root.with_suffix(".moved"))
        self.root.touch()

    def end_outage(self):
        self.root.unlink()
        self.root.with_suffix(".moved").rename(self.root)


class S3Archive(_Archive):
    def __init__(self, site, server):
        from botocore.session import Session

        self.site, self.server, self.bucket = site, server, uuid4().hex
        self.section = {"url": f"s3://{self.bucket}/daybook", "connection": "aws_reports"}
        extra = {"endpoint_url": server.url, "region_name": "us-east-1"}
        connection = {"conn_type": "aws", "login": "key", "password": "secret", "extra": extra}
        site.env["AIRFLOW_CONN_AWS_REPORTS"] = json.dumps(connection)
        self._client = Session().create_client("s3", aws_access_key_id="key", aws_secret_access_key="secret", **extra)
        self._client.create_bucket(Bucket=self.bucket)
        self.configure()

    def list_paths(self):
        objects = self._client.list_objects_v2(Bucket=self.bucket).get("Contents", [])
        return sorted(item["Key"].removeprefix("daybook/") for item in objects)

    def start_outage(self):
        self.server.hook = lambda _: True

    def end_outage(self):
        self.server.hook = None
