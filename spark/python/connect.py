"""Clients of a Spark Connect server that try again, in a new session and after the server is killed."""

import contextlib
import os
import random
import traceback
from collections.abc import Iterator

from pyspark.sql import SparkSession

import rig

SERVER = "org.apache.spark.sql.connect.service.SparkConnectServer"


class Server:
    def __init__(self, here: rig.Rig, process: rig.Process, port: int) -> None:
        self.here, self.process, self.port = here, process, port

    def session(self, job: str | None = None) -> SparkSession:
        spark = SparkSession.builder.remote(f"sc://127.0.0.1:{self.port}").create()
        if job:
            spark.conf.set("spark.gavel.job", job)
        return spark

    def write(self, spark: SparkSession, mode: str, name: str, start: int = 0) -> None:
        spark.range(start, start + 2).write.mode(mode).json(str(self.here.directory / name))

    def expect(self, name: str, right: list[int]) -> None:
        rows = self.session().read.json(str(self.here.directory / name)).collect()
        if sorted(row.id for row in rows) != right:
            raise SystemExit(f"{name} has {rows}, not {right}\n" + "\n".join(self.process.find("Gavel .*")))


@contextlib.contextmanager
def serve(here: rig.Rig) -> Iterator[Server]:
    port = random.randrange(19_000, 20_000)
    options = ["--class", SERVER, "--conf", f"spark.connect.grpc.binding.port={port}"]
    options += ["--conf", "spark.connect.grpc.binding.address=127.0.0.1"]
    with here.submit("local[2]", "server", script="spark-internal", options=options) as process:
        process.until(lambda: process.find("Spark Connect server started"))
        yield Server(here, process, port)


def before_the_kill(server: Server) -> None:
    first = server.session("load")
    server.write(first, "append", "load")
    second = server.session("load")
    server.write(second, "append", "load")
    server.expect("load", [0, 1])
    try:
        server.write(first, "append", "load", 8)
    except Exception as error:
        if "newer session has taken over" not in str(error):
            raise
    server.write(second, "append", "load", 2)
    server.expect("load", [0, 1, 2, 3])

    for job in ("monday", "tuesday", None, None):
        server.write(server.session(job), "append", "each")
    server.expect("each", [0] * 4 + [1] * 4)
    server.write(server.session(), "overwrite", "last")
    server.write(server.session(), "overwrite", "last", 2)


def after_the_kill(server: Server) -> None:
    third = server.session("load")
    for start in (0, 2, 4):
        server.write(third, "append", "load", start)
    server.expect("load", [0, 1, 2, 3, 4, 5])
    server.write(server.session(), "append", "each")
    server.expect("each", [0] * 5 + [1] * 5)
    server.write(server.session(), "overwrite", "last")
    server.expect("last", [0, 1])


def main() -> None:
    with rig.start() as here:
        for steps in (before_the_kill, after_the_kill):
            with serve(here) as server:
                steps(server)
    print("Each client's rows are there once.", flush=True)


if __name__ == "__main__":
    # A normal exit would wait for minutes, while each session tries to say goodbye to its killed server.
    try:
        main()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
