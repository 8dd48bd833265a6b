#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Measure ptrma against the machine's floors, the stock providers and Open MPI, over loopback.

Machines are noisy, so each target is a ratio within one run: every round measures both sides of
every row, and the row's ratio is the median over the rounds. Where a row has several references,
the best counts. With PTRMA_OMPI5_PREFIX set, the stock providers also run on the libfabric there,
and its Open MPI 5 takes the place of the system's. With PTRMA_MPICH_PREFIX set, MPICH is a
reference too. MPI jobs on two hosts run in network namespaces. The contended lock and NWChem use
every CPU and the other rows the first two; choose them with taskset.

The rows that begin with "patterns" compare libptrma-mpi, on each MPI, with the fastest MPI as
shipped in the same round. A reference that fails or hangs in a case is left out of that case.

The rows that begin with "floor" show what a program that does only the unavoidable work gets in a
row that ptrma may miss.

The rows that begin with "round-trips" count the longest chain of messages in a step of each
pattern, between two hosts. They need no clock, and are counted once.

With --host the tcp rows run between this host and that one, which must have the same packages,
and see the source and build directories under the same names.

The exit status is 1 if a program or a check failed. A missed target is only shown.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import patterns
import sweeps
from paced import LAUNCH
from results import (
    MIN_PATH_SHARE,
    Failure,
    Result,
    print_problems,
    print_table,
    show_progress,
    write_csv,
)
from rows import FUTEX_WAKE, ROWS, Figure, Row, Setup

LOOPBACK = {"FI_PTRMA_IFACE": "lo", "FI_TCP_IFACE": "lo"}
# A job is built first, and a virtual machine can take half a minute to back 8 GiB of new memory.
TIMEOUT_SECONDS = 120
ALL_ROWS = (*ROWS, *patterns.ROWS)


@dataclass
class Output:
    """What one run of a program printed."""

    provider: str = ""
    figures: dict[tuple[str, str], float] = field(default_factory=dict)  # by case and field
    paths: dict[str, Counter[str]] = field(default_factory=dict)  # operations by case and path
    counters: dict[str, Counter[str]] = field(default_factory=dict)  # by case and statistic
    links: set[str] = field(default_factory=set)


def parse(text: str) -> Output:
    """Read the lines described in measure.h and yardstick/main.c."""
    output = Output()
    case = ""
    earlier: Counter[str] = Counter()
    earlier_counts: Counter[str] = Counter()
    for line in text.splitlines():
        word, _, rest = line.partition(" ")
        if word == "provider":
            output.provider = " ".join(rest.split())
        elif word == "stats":
            stats = json.loads(rest)
            total: Counter[str] = Counter()
            for entry in stats["operations"]:
                total[entry["path"]] += entry["count"]
                output.links.add(entry["link"])
            output.paths[case] = total - earlier
            earlier = total
            groups = ("locks", "messages")
            counts = Counter({f"{g}.{name}": n for g in groups for name, n in stats[g].items()})
            output.counters[case] = counts - earlier_counts
            earlier_counts = counts
        elif word != "verified":
            case, words = word, rest.split()
            for name, value in zip(words[::2], words[1::2]):
                output.figures[case, name] = float(value)
    return output


def origin_statistics(text: str) -> str:
    """Of an MPI job's statistics, the busiest rank's work on others, as a program's own line."""
    records = [json.loads(line) for line in text.splitlines()]
    if not records:
        raise Failure("the job did not use ptrma: it wrote no statistics")
    for record in records:
        record["operations"] = [entry for entry in record["operations"] if entry["link"] != "self"]
    counts: list[int] = [sum(e["count"] for e in record["operations"]) for record in records]
    return f"stats {json.dumps(records[counts.index(max(counts))])}\n"


@dataclass(frozen=True)
class Remote:
    """The other host, and a program that reaches it as ssh does."""

    host: str
    ssh: str

    def variables(self, command: list[str], env: dict[str, str]) -> dict[str, str]:
        """As remote.h and launch describe them."""
        passed = [f"{k}={v}" for k, v in env.items() if k.startswith(("FI_", "LD_LIBRARY_PATH"))]
        there = shlex.join(("env", "BENCH_IS_TARGET=1", *passed, *command))
        return {
            "BENCH_REMOTE_HOST": self.host,
            "BENCH_REMOTE_SHELL": self.ssh,
            "BENCH_REMOTE_COMMAND": shlex.join(("exec", self.ssh, self.host, there)),
        }


class Bench:
    """Runs the setups that some rows need, and keeps each round's output."""

    def __init__(self, rows: list[Row], args: argparse.Namespace) -> None:
        self.build_dir: Path = args.build_dir.resolve()
        self.newer_lib_dir = find_newer_libfabric()
        self.remote = Remote(args.host, args.ssh) if args.host else None
        self.outputs: dict[Setup, list[Output]] = {}
        self.failures: dict[Setup, str] = {}
        # In the order of first use, which puts the two sides of a row close in time.
        self.cases: dict[Setup, set[str]] = {}
        for row in rows:
            for figure in (row.figure, *self.references(row)):
                self.cases.setdefault(figure.setup, set()).add(figure.case)

    def references(self, row: Row) -> list[Figure]:
        return [figure for figure in row.references if self.is_installed(figure.setup)]

    def is_installed(self, setup: Setup) -> bool:
        if "mpich" in setup.job:
            return bool(os.environ.get("PTRMA_MPICH_PREFIX"))
        return bool(self.newer_lib_dir) or not setup.newer_libfabric

    def environment(self, setup: Setup) -> dict[str, str]:
        env = {**os.environ, **({} if self.remote else LOOPBACK), **dict(setup.env)}
        if setup.link:
            env["FI_PROVIDER_PATH"] = str(self.build_dir / "prov/ptrma/.libs")
        else:
            env.pop("FI_PROVIDER_PATH", None)
        if setup.newer_libfabric:
            env["LD_LIBRARY_PATH"] = str(self.newer_lib_dir)
        return env

    def run_once(self, setup: Setup) -> Output:
        program, *arguments = *setup.command, *sorted(self.cases[setup])
        env = self.environment(setup)
        if not setup.job:
            command = [str(self.build_dir / "bench" / program), *arguments]
            return parse(self.output_of(command, env))
        # Where both hosts can write.
        with tempfile.NamedTemporaryFile("r", encoding="utf-8", dir=self.build_dir) as stats:
            command = [str(LAUNCH), *setup.job, program, *arguments]
            env["FI_PTRMA_STATS"] = stats.name
            text = self.output_of(command, env)
            return parse(text + origin_statistics(stats.read()) if setup.link else text)

    def output_of(self, command: list[str], env: dict[str, str]) -> str:
        if self.remote:
            env = {**env, **self.remote.variables(command, env)}
        try:
            done = subprocess.run(
                command,
                cwd=self.build_dir,
                env=env,
                capture_output=True,
                text=True,
                timeout=TIMEOUT_SECONDS,
                check=False,
            )
            if done.returncode or not done.stdout.endswith("verified\n"):
                # The origin and the target often fail with the same words.
                lines = dict.fromkeys(done.stderr.splitlines()[-5:])
                raise Failure("; ".join(lines) or f"not verified, status {done.returncode}")
            return done.stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Failure(str(error)) from error

    def run(self, rounds: int) -> None:
        setups = list(self.cases)
        for number in range(1, rounds + 1):
            for step, setup in enumerate(setups, 1):
                if setup in self.failures or (setup.counts and number > 1):
                    continue
                show_progress(f"round {number}/{rounds}, {step}/{len(setups)}: {label(setup)}")
                try:
                    output = self.run_once(setup)
                except (Failure, ValueError) as failure:
                    self.failures[setup] = f"{label(setup)}: {failure}"
                else:
                    self.outputs.setdefault(setup, []).append(output)
            # Neither side always goes first, so that a drift favours neither.
            setups.reverse()
        show_progress("")

    def wake_up(self) -> float:
        """What it takes just now to wake a thread beside one that computes."""
        command = [str(self.build_dir / "bench/floors"), *(figure.case for figure in FUTEX_WAKE)]
        output = parse(self.output_of(command, dict(os.environ)))
        return min(output.figures[figure.case, figure.field] for figure in FUTEX_WAKE)

    def values(self, figure: Figure) -> list[float]:
        if figure.setup in self.failures:
            raise Failure(self.failures[figure.setup])
        return [output.figures[figure.case, figure.field] for output in self.outputs[figure.setup]]

    def check_route(self, row: Row) -> None:
        for output in self.outputs[row.setup]:
            if output.links != {row.setup.link}:
                links = ", ".join(sorted(output.links)) or "none"
                raise Failure(f"{row.setup.name}: expected link {row.setup.link}, got {links}")
            if not row.path and not row.counter:
                continue
            paths = output.paths[row.case]
            if row.path and paths[row.path] <= MIN_PATH_SHARE * sum(paths.values()):
                raise Failure(f"{row.name}: expected path {row.path}, got {dict(paths)}")
            count = output.counters[row.case][row.counter or ""]
            if row.counter and count <= MIN_PATH_SHARE * sum(paths.values()):
                raise Failure(f"{row.name}: {row.counter} is only {count}, for {dict(paths)}")

    def best_reference(self, row: Row) -> Figure:
        choose = max if row.more_is_better else min
        return choose(self.references(row), key=lambda figure: median(self.values(figure)))

    def result(self, row: Row) -> Result:
        """Whatever was measured of a row, also when one side failed."""
        result = Result(row)
        ours: list[float] = []
        theirs: list[float] = []
        try:
            ours = self.values(row.figure)
            result.ptrma = median(ours)
            if row.setup.link:
                self.check_route(row)
        except Failure as failure:
            result.problems.append(str(failure))
        try:
            if row.references:
                reference = self.best_reference(row)
                theirs = self.values(reference)
                result.reference = median(theirs)
                provider = self.outputs[reference.setup][0].provider
                named = provider and not reference.setup.link
                result.reference_name = provider if named else reference.case
        except Failure as failure:
            result.problems.append(str(failure))
        result.compare(ours, theirs)
        return result


def label(setup: Setup) -> str:
    if setup.link:
        return f"ptrma {setup.name}"
    return setup.name + (" (newer libfabric)" if setup.newer_libfabric else "")


def possible(rows: Iterable[Row], args: argparse.Namespace) -> list[Row]:
    has_mpich = bool(os.environ.get("PTRMA_MPICH_PREFIX"))
    here = [row for row in rows if has_mpich or "mpich" not in row.setup.job]
    return [row for row in here if row.setup.spans_hosts or not args.host]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "patterns", nargs="*", metavar="ROW", help="only rows that match a regular expression"
    )
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="default: 5")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also write the table here")
    parser.add_argument(
        "--sweeps", type=Path, metavar="DIR", help="measure 8 B to 16 MiB instead, and plot it here"
    )
    parser.add_argument("--plot", type=Path, metavar="DIR", help="plot the patterns' rows here")
    parser.add_argument(
        "--seed", type=int, default=1, metavar="N", help="of the patterns' first round; default: 1"
    )
    parser.add_argument("--host", help="run the tcp rows between this host and that one")
    parser.add_argument("--ssh", default="ssh", metavar="PROGRAM", help="which reaches that host")
    parser.add_argument("--list", action="store_true", help="only name the rows")
    parser.add_argument("--build-dir", type=Path, default=Path(), metavar="DIR", help="default: .")
    args = parser.parse_args()

    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.csv and not os.access(args.csv.parent, os.W_OK):
        parser.error(f"cannot write in {args.csv.parent}")
    for directory in (path for path in (args.sweeps, args.plot) if path):
        if not os.access(directory, os.W_OK):
            parser.error(f"cannot write in {directory}")
        if not shutil.which("gnuplot"):
            parser.error("a plot needs gnuplot (Debian: gnuplot-nox)")
    for pattern in args.patterns:
        try:
            if not any(re.search(pattern, row.name) for row in possible(ALL_ROWS, args)):
                parser.error(f"no row matches {pattern}; --list names them")
        except re.error as error:
            parser.error(f"{pattern}: {error}")
    return args


def find_newer_libfabric() -> Path | None:
    prefix = os.environ.get("PTRMA_OMPI5_PREFIX")
    if not prefix:
        return None
    lib_dir = Path(prefix).resolve() / "lib"
    if not (lib_dir / "libfabric.so.1").exists():
        sys.exit(f"PTRMA_OMPI5_PREFIX: there is no libfabric.so.1 in {lib_dir}")
    return lib_dir


def run_sweeps(args: argparse.Namespace) -> int:
    newer = find_newer_libfabric()
    points = possible(sweeps.POINTS.values(), args)
    rows = [row for row in points if newer or not row.setup.newer_libfabric]
    bench = Bench(rows, args)
    bench.run(args.rounds)
    results = {row: bench.result(row) for row in rows}
    sweeps.write(args.sweeps, lambda row: results[row].ptrma if row in results else None)
    return 1 if print_problems(list(results.values())) else 0


def run_patterns(rows: list[Row], bench: Bench, args: argparse.Namespace) -> list[Result]:
    jobs = patterns.Patterns(rows, bench.build_dir, bench.environment)
    try:
        for number in range(args.rounds):
            jobs.run_round(args.seed + number, bench.wake_up)
    except Failure as failure:
        return [Result(row, problems=[str(failure)]) for row in rows]
    for line in jobs.left_out():
        print(f"left out: {line}")
    return [jobs.result(row) for row in rows]


def main() -> int:
    args = parse_arguments()
    if args.sweeps:
        return run_sweeps(args)
    wanted = re.compile("|".join(f"(?:{pattern})" for pattern in args.patterns))
    rows = [row for row in possible(ALL_ROWS, args) if wanted.search(row.name)]
    if args.list:
        print("\n".join(row.name for row in rows))
        return 0

    start = time.monotonic()
    plain = [row for row in rows if row in ROWS]
    bench = Bench(plain, args)
    bench.run(args.rounds)
    results = [bench.result(row) for row in plain]
    of_patterns = run_patterns([row for row in rows if row not in plain], bench, args)
    results += of_patterns

    print_table(results)
    if args.csv:
        write_csv(results, args.csv)
    if args.plot and any(result.ratio for result in of_patterns):
        patterns.plot(args.plot, of_patterns)
    print_problems(results)
    verdicts = Counter(result.verdict for result in results)
    print(
        f"{verdicts['met']} met, {verdicts['missed']} missed, "
        f"{verdicts['shown']} without a target, {verdicts['FAILED']} failed "
        f"(rounds: {args.rounds}, {time.monotonic() - start:.0f} s)"
    )
    return 1 if verdicts["FAILED"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
