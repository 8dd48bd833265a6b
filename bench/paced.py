# SPDX-License-Identifier: MIT
"""A job of bench/patterns that sleeps until it is given a case, so that several can take turns."""

from __future__ import annotations

import os
import select
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from results import Failure
from rows import Setup

LAUNCH = Path(__file__).resolve().with_name("launch")
# The program may have to be built first.
START_SECONDS = 60
END_SECONDS = 10


class PacedJob:
    """It starts at once. Call stop() whatever happens."""

    def __init__(self, setup: Setup, seed: int, build_dir: Path, env: dict[str, str]) -> None:
        self.work = tempfile.TemporaryDirectory(prefix="patterns.")
        self.stats, self.errors, prefix = (
            Path(self.work.name, name) for name in ("stats", "errors", "cases")
        )
        self.steps: Counter[str] = Counter()  # by case
        self.unread = b""
        self.is_ready = False
        self.pipes = []
        for rank in range(2):
            os.mkfifo(f"{prefix}.{rank}")
            # Opening it for writing alone would wait for the rank, which may never come.
            self.pipes.append(os.open(f"{prefix}.{rank}", os.O_RDWR))
        self.stats.touch()
        with self.errors.open("wb") as errors:
            self.process = subprocess.Popen(
                (str(LAUNCH), *setup.job, *setup.command, str(seed), "--from", str(prefix)),
                cwd=build_dir,
                # Jobs in namespaces have equal process ids, after which Open MPI names its files.
                env={**env, "FI_PTRMA_STATS": str(self.stats), "TMPDIR": self.work.name},
                stdout=subprocess.PIPE,
                stderr=errors,
            )

    def await_line(self, first_word: str, seconds: float) -> list[str]:
        """An MPI may print warnings in between."""
        assert self.process.stdout
        deadline = time.monotonic() + seconds
        while True:
            while b"\n" in self.unread:
                line, _, self.unread = self.unread.partition(b"\n")
                words = line.decode(errors="replace").split()
                if words[:1] == [first_word]:
                    return words
            left = max(deadline - time.monotonic(), 0)
            if not select.select([self.process.stdout], [], [], left)[0]:
                raise self.failure(f"no answer in {seconds:g} s")
            more = os.read(self.process.stdout.fileno(), 4096)
            if not more:
                raise self.failure("the job ended early")
            self.unread += more

    def failure(self, what: str) -> Failure:
        lines = self.errors.read_text(encoding="utf-8", errors="replace").splitlines()
        said = [line.strip() for line in dict.fromkeys(lines) if line.strip("- ")]
        return Failure("; ".join((what, *said[:3])))

    def await_start(self) -> None:
        if not self.is_ready:
            self.await_line("ready", START_SECONDS)
        self.is_ready = True

    def time_of(self, case: str, seconds: float) -> float:
        for pipe in self.pipes:
            os.write(pipe, f"{case}\n".encode())
        _, _, median, _, steps = self.await_line(case, seconds)
        self.steps[case] += int(steps)
        return float(median)

    def end_cases(self) -> None:
        while self.pipes:
            os.close(self.pipes.pop())

    def await_end(self) -> str:
        """After end_cases(). Returns ptrma's statistics."""
        self.await_line("verified", END_SECONDS)
        try:
            if status := self.process.wait(END_SECONDS):
                raise self.failure(f"status {status}")
        except subprocess.TimeoutExpired as error:
            raise self.failure("the job did not end") from error
        return self.stats.read_text(encoding="utf-8")

    def stop(self) -> None:
        self.end_cases()
        # Unlike SIGKILL, this lets the launcher end its ranks.
        self.process.terminate()
        try:
            self.process.communicate(timeout=END_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.work.cleanup()
