# SPDX-License-Identifier: MIT
"""passive.c through mpi4py: the even ranks stay outside MPI until the odd ones signal by a file."""
from __future__ import annotations

import time
from array import array
from pathlib import Path

from mpi4py import MPI

BLOCK = 20000
world = MPI.COMM_WORLD
targets = range(0, world.size, 2)
origins = range(1, world.size, 2)
# A block that all origins add to, one that they only read, and a counter.
SUMS, FIXED, TICKETS, WORDS = 0, BLOCK, 2 * BLOCK, 2 * BLOCK + 1


def initial(rank: int) -> array[int]:
    return array("q", ((rank + 1) * 10**12 + 7 * i for i in range(WORDS)))


def addends(origin: int) -> array[int]:
    return array("q", (origin * 10**6 + i for i in range(BLOCK)))


def signal() -> None:
    Path(f"signal.{world.rank}").touch(exist_ok=False)


def await_signals(ranks: range) -> None:
    while not all(Path(f"signal.{rank}").exists() for rank in ranks):
        time.sleep(0.001)


def expect(what: str, is_right: bool) -> None:
    if not is_right:
        print(f"rank {world.rank}: wrong {what}", flush=True)
        world.Abort(1)


def visit(window: MPI.Win, target: int) -> None:
    fetched, ticket = array("q", [0] * BLOCK), array("q", [0])
    added, one = addends(world.rank), array("q", [1])
    window.Lock(target, MPI.LOCK_EXCLUSIVE)
    window.Get(fetched, target, FIXED)
    window.Accumulate(added, target, SUMS, MPI.SUM)
    window.Unlock(target)
    window.Lock(target, MPI.LOCK_SHARED)
    window.Fetch_and_op(one, ticket, target, TICKETS, MPI.SUM)
    window.Unlock(target)
    expect(f"block from rank {target}", fetched == initial(target)[FIXED:TICKETS])
    expect(f"ticket from rank {target}", 0 <= ticket[0] - initial(target)[TICKETS] < len(origins))


def final() -> array[int]:
    model = initial(world.rank)
    for origin in origins:
        for i, addend in enumerate(addends(origin)):
            model[SUMS + i] += addend
        model[TICKETS] += 1
    return model


def main() -> None:
    words = initial(world.rank)
    window = MPI.Win.Create(words, words.itemsize, comm=world)
    world.Barrier()
    if world.rank in origins:
        await_signals(targets)
        for target in targets:
            visit(window, target)
        signal()
    else:
        signal()
        await_signals(origins)
        # Before any MPI call, which could otherwise deliver what the origins only queued.
        expect("window", words == final())
    world.Barrier()
    window.Free()


main()
