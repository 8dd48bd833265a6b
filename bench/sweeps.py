# SPDX-License-Identifier: MIT
"""Time against size, for ptrma and the stock providers on the same axes."""

from __future__ import annotations

import csv
import subprocess
from collections.abc import Callable
from pathlib import Path

from rows import SHM_POLLING, STOCK_SHM, STOCK_TCP, TCP_POLLING, Row, Setup, ptrma, stock

SIZES = (*(8 * 4**power for power in range(11)), 16 << 20)
CASES = ("put", "get", "accumulate", "tagged")
PLOT = Path(__file__).resolve().with_name("sweeps.gnuplot")

# By link. The tcp provider has no atomics, and messages do not use mapped memory. shm 1.17
# crashes in an accumulate of 32 KiB.
SERIES: dict[str, dict[str, tuple[Setup, tuple[str, ...]]]] = {
    "shm": {
        "ptrma mapped": (ptrma("shm-mapped-polling", "shm", "polling", "--mapped"), CASES[:3]),
        "ptrma private": (SHM_POLLING, CASES),
        "shm 1.17": (STOCK_SHM[0], ("put", "get", "tagged")),
        "shm 2.x": (STOCK_SHM[1], CASES),
    },
    "tcp": {
        "ptrma": (TCP_POLLING, CASES),
        "tcp 2.x": (STOCK_TCP[1], ("put", "get", "tagged")),
        "tcp;ofi_rxm 1.17": (stock("tcp;ofi_rxm", "polling")[0], CASES),
        "tcp;ofi_rxm 2.x": (stock("tcp;ofi_rxm", "polling")[1], CASES),
    },
}

POINTS = {
    (link, name, case, size): Row(setup, f"{case}_sweep", None, (), None, str(size))
    for link, series in SERIES.items()
    for name, (setup, cases) in series.items()
    for case in cases
    for size in SIZES
}


def write(directory: Path, time_of: Callable[[Row], float | None]) -> None:
    """Writes sweeps.csv, and has gnuplot draw from it an SVG for each link and measure."""
    with (directory / "sweeps.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("link", "series", "case", "bytes", "microseconds"))
        for point, row in POINTS.items():
            if (time := time_of(row)) is not None:
                writer.writerow((*point, f"{time:.4g}"))
    for link in {point[0] for point, row in POINTS.items() if time_of(row) is not None}:
        series = SERIES[link]
        names = " ".join(f'"{name}"' for name in series)
        for measure in ("latency", "bandwidth"):
            settings = f"link='{link}'; measure='{measure}'; series='{names}'"
            subprocess.run(("gnuplot", "-e", settings, PLOT), cwd=directory, check=True)
