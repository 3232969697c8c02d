"""moto's S3 and STS on loopback, with injected faults."""

import itertools
import logging
import socket
import threading

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from daybook.config.connections import ConnectionFields

_bucket_numbers = itertools.count(1)


class S3Server:
    """`faults` has an item for each of the next requests: None, (status, code), "stall" or "lose_response"."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._application = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._handle_request, threaded=True)
        self._stopped = threading.Event()
        self.endpoint_url = f"http://127.0.0.1:{self._server.server_port}"
        self.faults, self.requests = [], []
        credentials = {"aws_access_key_id": "AKIATEST", "aws_secret_access_key": "s3-secret"}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=self.endpoint_url, **credentials)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._server.shutdown()

    def build_fields(self, **extra):
        extra = {"endpoint_url": self.endpoint_url, "region_name": "us-east-1"} | extra
        return ConnectionFields("aws", login="AKIATEST", password="s3-secret", extra=extra)

    def create_bucket(self):
        self.faults.clear()
        self.client.create_bucket(Bucket=(bucket := f"exports-{next(_bucket_numbers)}"))
        self.requests.clear()
        return bucket

    def read_objects(self, bucket):
        keys = [item["Key"] for item in self.client.list_objects_v2(Bucket=bucket).get("Contents", [])]
        return {key: self.client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def _handle_request(self, environ, start_response):
        self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"], environ.get("HTTP_AUTHORIZATION")))
        fault = self.faults.pop(0) if self.faults else None
        if fault is None:
            return self._application(environ, start_response)
        if isinstance(fault, tuple):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(f"{fault[0]} Error", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{fault[1]}</Code><Message>response-secret</Message></Error>".encode()]
        self._application(environ, lambda *_: None)
        if fault == "stall":
            self._stopped.wait()
        environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        raise ConnectionError
