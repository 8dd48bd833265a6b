# SPDX-License-Identifier: MIT
"""What was measured of each row, and how it is shown."""

from __future__ import annotations

import csv
import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from rows import Row

# Not all: when a polling target is preempted, its peer rightly takes another path meanwhile.
MIN_PATH_SHARE = 0.9


class Failure(Exception):
    """A figure that is missing or cannot be trusted."""


@dataclass
class Result:
    """A row's medians over the rounds."""

    row: Row
    ptrma: float | None = None
    reference: float | None = None
    ratio: float | None = None
    ratio_min: float | None = None
    ratio_max: float | None = None
    reference_name: str = ""
    problems: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        value = self.ratio if self.row.references else self.ptrma
        if self.problems or value is None:
            return "FAILED"
        if self.row.target is None:
            return "shown"
        met = value >= self.row.target if self.row.more_is_better else value <= self.row.target
        return "met" if met else "missed"

    def compare(self, ours: list[float], theirs: list[float]) -> None:
        if ratios := [mine / other for mine, other in zip(ours, theirs)]:
            self.ratio = median(ratios)
            self.ratio_min, self.ratio_max = min(ratios), max(ratios)


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
    elif text:
        print(text, file=sys.stderr, flush=True)


def cell(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.{3 if value < 10 else 1}f}"


def print_table(results: list[Result]) -> None:
    width = max(len(result.row.name) for result in results)
    layout = f"{{:<{width}}} {{:>8}} {{:>9}} {{:>7}} {{:>8}}  {{:<7}} {{}}"
    print(layout.format("row", "ptrma", "reference", "ratio", "target", "", "against"))
    for result in results:
        row = result.row
        figures = map(cell, (result.ptrma, result.reference, result.ratio))
        sign = ">=" if row.more_is_better else "<="
        target = "-" if row.target is None else f"{sign} {row.target:g}"
        line = layout.format(row.name, *figures, target, result.verdict, result.reference_name)
        print(line.rstrip())
    print("\nMicroseconds an operation, and seconds for nwchem, demo, no_window and children.")
    print("A transfer's time is for each MiB. compute_kept is a percentage.")
    print("The round-trips rows are round trips a step.")
    print("per_ms is operations a millisecond, by all processes or threads together.")
    print("Without a reference, the target is for ptrma's figure itself.")


def write_csv(results: list[Result], path: Path) -> None:
    columns = ("ptrma", "reference", "reference_name", "ratio", "ratio_min", "ratio_max", "verdict")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(("row", "target", *columns))
        for result in results:
            values = (getattr(result, column) for column in columns)
            writer.writerow((result.row.name, result.row.target, *values))


def print_problems(results: list[Result]) -> bool:
    problems = dict.fromkeys(problem for result in results for problem in result.problems)
    for problem in problems:
        print(f"FAILED: {problem}")
    return bool(problems)
