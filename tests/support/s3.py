"""S3's API on loopback, served by moto."""

import itertools
import sys
from pathlib import Path

import boto3

from tests.support.processes import Program, accepts, free_port


class S3:
    def __init__(self, log: Path) -> None:
        port = free_port()
        self.endpoint = f"http://127.0.0.1:{port}"
        # What a process needs in its environment to use this server.
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "test-access-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret-key",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.env["AWS_SECRET_ACCESS_KEY"],
            region_name=self.env["AWS_DEFAULT_REGION"],
        )
        self._numbers = itertools.count(1)
        self._server = Program([sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"], log)
        self._server.wait_until(lambda: accepts(port), "moto to start")

    def new_bucket(self) -> str:
        """The URL of a new, empty bucket."""
        name = f"rayflow-{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def close(self) -> None:
        self._server.kill()
