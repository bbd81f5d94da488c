"""Runs an S3 server on loopback behind a proxy, and gives Spark and gavel the settings for it. It needs `weed`."""

import contextlib
import json
import os
import subprocess
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).parents[2]
# By Scala's version: what a user adds to PySpark for S3A and its committers.
JARS = {
    "2.13": [
        "org.apache.hadoop:hadoop-aws:3.5.0",
        "software.amazon.awssdk:bundle:2.35.4",
        "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1",
        "org.apache.spark:spark-hadoop-cloud_2.13:4.3.0",
    ],
    "2.12": [
        "org.apache.hadoop:hadoop-aws:3.3.4",
        "com.amazonaws:aws-java-sdk-bundle:1.12.262",
        "org.apache.spark:spark-hadoop-cloud_2.12:3.5.10",
    ],
}
MAGIC_COMMITTER = {
    "spark.hadoop.fs.s3a.committer.name": "magic",
    "spark.sql.sources.commitProtocolClass": "org.apache.spark.internal.io.cloud.PathOutputCommitProtocol",
    "spark.sql.parquet.output.committer.class": "org.apache.spark.internal.io.cloud.BindingParquetOutputCommitter",
}


@dataclass
class Server:
    described: dict[str, str]
    jars: Path

    @property
    def bucket(self) -> str:
        return self.described["bucket"]

    def spark_settings(self) -> dict[str, object]:
        """With a region and keys given, nothing asks a metadata service."""
        s3a = {
            "endpoint": self.described["endpoint"],
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "access.key": self.described["accessKey"],
            "secret.key": self.described["secretKey"],
        }
        settings: dict[str, object] = {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
        return settings | {f"spark.{side}.extraClassPath": self.jars / "*" for side in ("driver", "executor")}

    def variables(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.described["endpoint"],
            "AWS_ACCESS_KEY_ID": self.described["accessKey"],
            "AWS_SECRET_ACCESS_KEY": self.described["secretKey"],
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def control(self, method: str, path: str, body: object = None) -> Any:
        """The proxy's controls are in internal/s3test."""
        url = f"{self.described['endpoint']}/_proxy/{path}"
        request = urllib.request.Request(url, json.dumps(body).encode(), method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return json.loads(reply.read() or "null")


@contextlib.contextmanager
def start(directory: Path) -> Iterator[Server]:
    jars = Path(os.environ["GAVEL_SPARK_JAR"]).with_name("s3a-jars")
    for artifact in JARS[os.environ["SPARK_SCALA_VERSION"]]:
        copy = ["mvn", "--batch-mode", "--quiet", "dependency:copy", f"-Dartifact={artifact}"]
        subprocess.run([*copy, f"-DoutputDirectory={jars}"], check=True, cwd=directory)
    data = directory / "s3"
    data.mkdir()
    command = ["go", "run", "./internal/s3test/serve", str(data)]
    # The server ends when its standard input closes.
    with subprocess.Popen(command, cwd=REPOSITORY, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdin and server.stdout
        try:
            if not (line := server.stdout.readline()):
                raise SystemExit("the S3 server did not start")
            yield Server(json.loads(line), jars)
        finally:
            server.stdin.close()
