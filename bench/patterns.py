# SPDX-License-Identifier: MIT
"""The patterns of real programs: libptrma-mpi against the fastest MPI as shipped.

All jobs of a flavour are up at once and take turns at each case, so that the two sides of a ratio
are measured within a fraction of a second. Each round has new jobs and another seed.
"""

from __future__ import annotations

import csv
import json
import math
import os
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean, median

from paced import PacedJob
from results import MIN_PATH_SHARE, Failure, Result, show_progress
from rows import Figure, Row, Setup, best, ptrma_env

PLOT = Path(__file__).resolve().with_name("patterns.gnuplot")

# A case takes some 25 ms. A reference that needs this long is not the fastest.
REFERENCE_SECONDS = 2
PTRMA_SECONDS = 30
# A virtual machine's cores move apart and back within a second. With one turn each, a job would be
# held against the luckiest of four references. So each job's quickest of a few turns counts.
TURNS = 3
# A step as long as this gets only one.
SLOW_US = 20000

MAPPED = ("allocate", "alloc_mem")
FLAVOURS = (*MAPPED, "create", "dynamic")
FLAVOURS_BETWEEN_HOSTS = ("allocate", "create", "dynamic")
LINKS = {1: "shm", 2: "tcp"}
# By bench/launch's name: the title, and the variable that says where it is.
MPIS = {
    "ompi": ("Open MPI 4.1", ""),
    "ompi5": ("Open MPI 5", "PTRMA_OMPI5_PREFIX"),
    "mpich": ("MPICH", "PTRMA_MPICH_PREFIX"),
}
INSTALLED = [mpi for mpi, (_, prefix) in MPIS.items() if not prefix or os.environ.get(prefix)]

SINGLE = ("lock_put_unlock", "lock_all_get", "put_flush", "fetch_add", "rget_wait")
BATCHES = ("scattered_puts", "scattered_gets", "scattered_adds")
STRIDED = ("column_get", "tile_add", "fresh_type_get", "transpose_get")
ORIGIN_ONLY = (*SINGLE, *BATCHES, *STRIDED, "large_get", "large_add")
BOTH_RANKS = ("contended_lock", "contended_add", "fence_halo", "pscw_halo", "signal_round_trip")
LOCKS = ("lock_put_unlock", "contended_lock")
THREADS = "two_threads"
NO_OPERATIONS = ("open_close", "send_recv")
MEAN = "geometric_mean"
COMPUTING = "_computing"


def library(mpi: str, flavour: str, hosts: int) -> Setup:
    name = f"patterns{'_tcp' if hosts == 2 else ''}-{mpi}-{flavour}"
    job = (mpi, "library", str(hosts), "2")
    return Setup(name, ("patterns", flavour), ptrma_env(""), LINKS[hosts], job=job)


def shipped(mpi: str, flavour: str, hosts: int, way: str = "shipped") -> Setup:
    ways = {"shipped": "", "ob1": " on ob1", "ucx": " on UCX", "pt2pt": " pt2pt"}
    return Setup(MPIS[mpi][0] + ways[way], ("patterns", flavour), job=(mpi, way, str(hosts), "2"))


def way_of(mpi: str, hosts: int) -> str:
    """The way in which this MPI carries the library. Between hosts, Open MPI 4.1 needs pt2pt."""
    return {"ompi5": "ob1", "ompi": "pt2pt" if hosts == 2 else "shipped"}.get(mpi, "shipped")


def compared_as(flavour: str) -> str:
    """A window over MPI_Alloc_mem has to keep up with an allocated one."""
    return "allocate" if flavour == "alloc_mem" else flavour


def turn_of(setup: Setup) -> tuple[str, ...]:
    """The same for all jobs that are up at once."""
    return (f"{setup.job[2]} hosts", *setup.command[:-1], compared_as(setup.command[-1]))


def threaded(setup: Setup) -> Setup:
    """MPI_THREAD_MULTIPLE slows an MPI down, so the other cases do without it."""
    return replace(setup, command=("patterns", "--threads", setup.command[-1]))


def adds_wake_up(row: Row) -> bool:
    """A computing target's thread has to be woken for a batch on private memory."""
    return row.path is None and row.case in (case + COMPUTING for case in (*BATCHES, *STRIDED))


def references(setups: tuple[Setup, ...], case: str) -> tuple[Figure, ...]:
    """osc/pt2pt's MPI_Win_lock does not wait for the grant."""
    return best(tuple(s for s in setups if case not in LOCKS or "pt2pt" not in s.job), case)


def rows_of(mpi: str, flavour: str, hosts: int) -> list[Row]:
    ours, kind = library(mpi, flavour, hosts), compared_as(flavour)
    theirs = tuple(shipped(other, kind, hosts, way_of(other, hosts)) for other in INSTALLED)
    if "ompi5" in INSTALLED:
        theirs += (shipped("ompi5", kind, hosts, "ucx"),)
    path = "mapped" if flavour in MAPPED and hosts == 1 else None

    cases = (*ORIGIN_ONLY, *BOTH_RANKS)
    rows = [Row(ours, case, path, references(theirs, case), 1.2) for case in cases]
    if flavour == "allocate" and hosts == 1:
        fastest = best(tuple(map(threaded, theirs)), THREADS)
        rows.append(Row(threaded(ours), THREADS, path, fastest, 1.2))
    # Its references are the figures that it is the mean of.
    rows.append(Row(ours, MEAN, None, tuple(row.figure for row in rows), 0.85))
    rows.append(Row(ours, "open_close", None, best(theirs, "open_close"), 2.0))
    alone = shipped(mpi, kind, hosts, way_of(mpi, hosts))
    rows.append(Row(ours, "send_recv", None, best((alone,), "send_recv"), 1.05))
    for case in ORIGIN_ONLY:
        row = Row(ours, case + COMPUTING, path, best((ours,), case), None)
        rows.append(replace(row, target=1.05 if path else 1.5 if adds_wake_up(row) else None))
    return rows


ROWS = tuple(
    row
    for hosts, flavours in ((1, FLAVOURS), (2, FLAVOURS_BETWEEN_HOSTS))
    for flavour in flavours
    for mpi in INSTALLED
    for row in rows_of(mpi, flavour, hosts)
)
ROW_OF = {row.figure: row for row in ROWS}


def check_route(setup: Setup, steps: Counter[str], statistics: str) -> None:
    """Each step ends with its operations complete, so it needs at least one of its own."""
    records = [json.loads(line) for line in statistics.splitlines()]
    if len({record["pid"] for record in records}) != 2:
        raise Failure("the job did not use ptrma: a rank wrote no statistics")
    paths: Counter[str] = Counter()
    for record in records:
        for entry in record["operations"]:
            if entry["link"] == setup.link:
                paths[entry["path"]] += entry["count"]
    least = sum(count for case, count in steps.items() if case not in NO_OPERATIONS)
    if sum(paths.values()) < least:
        raise Failure(f"{least} steps, but ptrma carried only {dict(paths)} on {setup.link}")
    is_mapped = setup.command[-1] in MAPPED and setup.link == "shm"
    if is_mapped and paths["mapped"] < MIN_PATH_SHARE * sum(paths.values()):
        raise Failure(f"expected path mapped, got {dict(paths)}")


class Patterns:
    """Measures what some rows need, a round at a time."""

    def __init__(
        self, rows: Iterable[Row], build_dir: Path, environment: Callable[[Setup], dict[str, str]]
    ) -> None:
        self.build_dir = build_dir
        self.environment = environment
        self.rows = [
            ROW_OF[figure]
            for row in rows
            for figure in (row.references if row.case == MEAN else (row.figure,))
        ]
        self.times: list[dict[Figure, float]] = []  # by round
        self.wake_ups: list[float] = []  # likewise
        # What has failed once is not tried again.
        self.failures: dict[Figure, str] = {}
        self.jobs: dict[Setup, PacedJob] = {}

    def run_round(self, seed: int, wake_up: Callable[[], float]) -> None:
        self.times.append({})
        self.wake_ups.append(wake_up() if any(map(adds_wake_up, self.rows)) else 0)
        needed = dict.fromkeys(f for row in self.rows for f in (row.figure, *row.references))
        for turn in dict.fromkeys(turn_of(figure.setup) for figure in needed):
            show_progress(f"round {len(self.times)}: {' '.join(turn)}")
            figures = [f for f in needed if turn_of(f.setup) == turn and f not in self.failures]
            # Neither side always goes first, so that a drift favours neither.
            figures.sort(
                key=lambda f: (f.case.removesuffix(COMPUTING), not f.setup.link, f.setup.name),
                reverse=len(self.times) % 2 == 0,
            )
            cases = groupby(figures, lambda f: f.case.removesuffix(COMPUTING))
            figures = [f for _, of_case in cases for f in list(of_case) * TURNS]
            try:
                self.take_turns(figures, seed)
            finally:
                while self.jobs:
                    self.jobs.popitem()[1].stop()
        show_progress("")

    def fail(self, setup: Setup, figures: Iterable[Figure], why: str) -> None:
        self.failures.update((f, why) for f in figures if f.setup == setup)
        self.jobs.pop(setup).stop()

    def start_jobs(self, figures: list[Figure], seed: int) -> None:
        """No case runs until all are asleep."""
        wanted = dict.fromkeys(figure.setup for figure in figures if figure not in self.failures)
        for setup in wanted:
            if setup not in self.jobs:
                self.jobs[setup] = PacedJob(setup, seed, self.build_dir, self.environment(setup))
        for setup in wanted:
            try:
                self.jobs[setup].await_start()
            except Failure as failure:
                self.fail(setup, figures, f"no window: {failure}")

    def take_turns(self, figures: list[Figure], seed: int) -> None:
        for at, figure in enumerate(figures):
            setup = figure.setup
            if setup not in self.jobs and figure not in self.failures:
                self.start_jobs(figures[at:], seed)
            earlier = self.times[-1].get(figure, math.inf)
            if figure in self.failures or SLOW_US < earlier < math.inf:
                continue
            seconds = PTRMA_SECONDS if setup.link else REFERENCE_SECONDS
            try:
                time = self.jobs[setup].time_of(figure.case, seconds)
                self.times[-1][figure] = min(earlier, time)
            except Failure as failure:
                # The statistics of ptrma's earlier cases are lost with the job.
                lost = figures[: at + 1] if setup.link else [figure]
                self.fail(setup, lost, f"{figure.case}: {failure}")
        for job in self.jobs.values():
            job.end_cases()
        for setup, job in list(self.jobs.items()):
            try:
                statistics = job.await_end()
                if setup.link:
                    check_route(setup, job.steps, statistics)
            except Failure as failure:
                # A reference's figures were each checked before they were printed.
                self.fail(setup, figures if setup.link else (), str(failure))

    def left_out(self) -> list[str]:
        """What the references could not do."""
        failed = [(f.setup, why) for f, why in self.failures.items() if not f.setup.link]
        return [f"{s.name}, {' '.join(turn_of(s))}, {why}" for s, why in dict.fromkeys(failed)]

    def mean_result(self, row: Row) -> Result:
        parts = [self.result(ROW_OF[figure]) for figure in row.references]
        result = Result(row, problems=[problem for part in parts for problem in part.problems])
        if not result.problems:
            result.ratio = geometric_mean(part.ratio for part in parts if part.ratio)
        return result

    def result(self, row: Row) -> Result:
        if row.case == MEAN:
            return self.mean_result(row)
        for figure in (row.figure, *row.references):
            if figure.setup.link and figure in self.failures:
                return Result(row, problems=[f"{figure.setup.name}: {self.failures[figure]}"])
        ours = [times[row.figure] for times in self.times]
        result = Result(row, median(ours))
        theirs: list[float] = []
        winners: Counter[str] = Counter()
        for times, wake_up in zip(self.times, self.wake_ups):
            measured = [figure for figure in row.references if figure in times]
            if not measured:
                result.problems.append(f"{row.name}: no reference could do it")
                return result
            fastest = min(measured, key=times.__getitem__)
            theirs.append(times[fastest] + (wake_up if adds_wake_up(row) else 0))
            winners[fastest.case if fastest.setup.link else fastest.setup.name] += 1
        result.reference = median(theirs)
        result.reference_name = winners.most_common(1)[0][0]
        if adds_wake_up(row):
            result.reference_name += " and a wake-up"
        result.compare(ours, theirs)
        return result


def plot(directory: Path, results: Iterable[Result]) -> None:
    """Writes patterns.csv, and has gnuplot draw patterns.svg from it."""
    cases = (*ORIGIN_ONLY, *BOTH_RANKS, THREADS, MEAN, *NO_OPERATIONS)
    with (directory / "patterns.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        header = ("hosts", "flavour", "mpi", "case", "ratio", "target", "ptrma", "reference", "is")
        writer.writerow(header)
        for result in results:
            row = result.row
            if not result.problems:
                figures = (result.ratio, row.target, result.ptrma, result.reference)
                cells = ("" if figure is None else f"{figure:.4g}" for figure in figures)
                mpi, _, hosts, _ = row.setup.job
                names = (hosts, row.setup.command[-1], MPIS[mpi][0], row.case)
                writer.writerow((*names, *cells, result.reference_name))
    mpis = " ".join(f'"{MPIS[mpi][0]}"' for mpi in INSTALLED)
    lists = {"flavours": FLAVOURS, "between_hosts": FLAVOURS_BETWEEN_HOSTS, "cases": cases}
    settings = "".join(f"{name}='{' '.join(words)}'; " for name, words in lists.items())
    settings += f"mpis='{mpis}'"
    subprocess.run(("gnuplot", "-e", settings, PLOT), cwd=directory, check=True)
