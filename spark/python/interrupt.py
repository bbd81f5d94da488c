"""Runs an ordinary PySpark application and interrupts it: interrupt.py watch|cancel|kill POINTS SCRIPT ARGUMENT...

POINTS is JSON, and gives for a job group the number of its map and write tasks after which to interrupt it. At that
point `kill` sends kill -9, and `cancel` cancels the group's jobs. With either, an application that reaches its end is
killed there.
"""

import json
import os
import runpy
import signal
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from pyspark import SparkContext
from pyspark.java_gateway import ensure_callback_server_started


def kill() -> None:
    """Kills the driver and its executors, which rig.run has put in a process group of their own."""
    os.killpg(os.getpgrp(), signal.SIGKILL)


def say(line: str) -> None:
    """Prints the line in one write, so that the JVM's log cannot split it."""
    os.write(1, f"interrupt: {line}\n".encode())


class Listener:
    """Counts tasks inside the driver, since a poll from outside could take longer than a query's last task."""

    class Java:
        implements = ["org.apache.spark.scheduler.SparkListenerInterface"]

    def __init__(self, points: dict[str, int], act: Callable[[str], None]) -> None:
        self.points = points
        self.act = act
        self.groups: dict[int, str] = {}
        self.finished: Counter[str] = Counter()

    def onStageSubmitted(self, event: Any) -> None:
        group = self.groups[event.stageInfo().stageId()] = event.properties().getProperty("spark.jobGroup.id")
        # A cancellation that falls between two of a query's jobs hits neither.
        self.check(group)

    def onTaskEnd(self, event: Any) -> None:
        if event.taskInfo().successful() and (
            event.taskType() == "ShuffleMapTask" or event.taskMetrics().outputMetrics().bytesWritten()
        ):
            group = self.groups[event.stageId()]
            self.finished[group] += 1
            say(f"{group} finished a task")
            self.check(group)

    def check(self, group: str) -> None:
        if group in self.points and self.finished[group] >= self.points[group]:
            say(f"{group} is at its point")
            self.act(group)

    def __getattr__(self, other_event: str) -> Callable[[object], None]:
        return lambda event: None


def main(action: str, points: dict[str, int], command: list[str]) -> None:
    context: Any = SparkContext.getOrCreate()
    # Some reasons not to resume are logged below the application's level.
    context._jvm.org.apache.logging.log4j.core.config.Configurator.setLevel("gavel", "INFO")
    ensure_callback_server_started(context._gateway)
    spark = context._jsc.sc()
    spark.addSparkListener(Listener(points, context.cancelJobGroup if action == "cancel" else lambda group: kill()))
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
    spark.listenerBus().waitUntilEmpty()
    if action != "watch":
        kill()
    context.stop()


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3:])
