# SPDX-License-Identifier: MIT
"""The speed targets, as data: run.py measures whatever ROWS asks for."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Setup:
    """One way to start a benchmark program. The wanted cases are appended to its command."""

    name: str
    command: tuple[str, ...]  # the program, in the build's bench/, and its arguments
    env: tuple[tuple[str, str], ...] = ()
    link: str | None = None  # ptrma only: the link that must carry every operation
    newer_libfabric: bool = False  # run on the libfabric in PTRMA_OMPI5_PREFIX
    only: str = ""  # the one case that it runs, if it must not share a run
    job: tuple[str, ...] = ()  # for an MPI program: the MPI, way, hosts and ranks of bench/launch
    counts: bool = False  # its figures are counts, so it runs in the first round only

    @property
    def spans_hosts(self) -> bool:
        """Whether it goes by TCP, and has just two processes, which share no memory."""
        if self.job:
            return self.job[2] == "2" and self.job[1] != "bare" and self.command[0] != "trips"
        return self.command[0] == "ofi" and (self.link or self.command[1]).startswith("tcp")


@dataclass(frozen=True)
class Figure:
    """One number in a program's output."""

    setup: Setup
    case: str
    field: str = "median"


@dataclass(frozen=True)
class Row:
    """A target for ptrma's figure over the best of the references, or for the figure itself."""

    setup: Setup
    case: str
    path: str | None  # the path that must carry the case
    references: tuple[Figure, ...]
    target: float | None  # None: only shown
    field: str = "median"
    counter: str | None = None  # a statistic that must also count the case's operations
    suffix: str = ""  # of its name, where another row has the same figure
    is_floor: bool = False  # its figure is not ptrma's

    @property
    def figure(self) -> Figure:
        return Figure(self.setup, self.case, self.field)

    @property
    def name(self) -> str:
        detail = "" if self.field == "median" else f".{self.field}"
        return f"{'floor' if self.is_floor else self.setup.name}/{self.case}{detail}{self.suffix}"

    @property
    def more_is_better(self) -> bool:
        return self.field in ("compute_kept", "per_ms", "overlap_percent")


def ptrma_env(link: str) -> tuple[tuple[str, str], ...]:
    # Only tcp is forced: the others are measured with the default links, as users have them.
    return (("FI_PROVIDER", "ptrma"), ("FI_PTRMA_LINKS", "tcp" if link == "tcp" else ""))


def ptrma(name: str, link: str, *arguments: str) -> Setup:
    return Setup(name, ("ofi", "ptrma", *arguments), ptrma_env(link), link)


def stock(provider: str, *arguments: str) -> tuple[Setup, ...]:
    """A stock provider on both releases of libfabric."""
    name = f"{provider} {arguments[0]}"
    env = (("FI_PROVIDER", provider.split(";")[0]),)
    return tuple(
        Setup(name, ("ofi", provider, *arguments), env, newer_libfabric=newer)
        for newer in (False, True)
    )


def best(setups: tuple[Setup, ...], case: str, field: str = "median") -> tuple[Figure, ...]:
    return tuple(Figure(setup, case, field) for setup in setups)


def floor(*cases: str, field: str = "median") -> tuple[Figure, ...]:
    # A setup for each case, so that it runs next to the row that needs it.
    return tuple(Figure(Setup(case, ("floors",)), case, field) for case in cases)


def floor_row(case: str, references: tuple[Figure, ...], field: str = "median") -> Row:
    """What a program that does only the unavoidable work gets in the row before it."""
    return Row(Setup(case, ("floors",)), case, None, references, None, field, is_floor=True)


def open_mpi(ranks: int, case: str, field: str = "median") -> tuple[Figure, ...]:
    job = ("ompi5", "shipped", "1", str(ranks))
    return (Figure(Setup(f"Open MPI {case}, {ranks} ranks", ("mpi",), job=job), case, field),)


def without_ptrma(mpi: str, way: str, hosts: int, *command: str) -> Setup:
    name = f"{mpi} {way}, {hosts} hosts, {' '.join(command)}"
    env = (("FI_PROVIDER", "sockets"),) if way == "btl" else ()
    return Setup(name, command, env, job=(mpi, way, str(hosts), "2"))


def mpi_row(
    name: str,
    job: tuple[str, str, int],
    command: tuple[str, ...],
    case: str,
    references: tuple[Figure, ...],
    target: float,
) -> Row:
    """A job for each case, since its statistics come only at its end."""
    mpi, way, hosts = job
    link, path = ("shm", "mapped") if hosts == 1 else ("tcp", "batched")
    setup = Setup(name, command, ptrma_env(""), link, job=(mpi, way, str(hosts), "2"), only=case)
    counter = None
    if way == "library" and case == EPOCH:
        counter = "locks.direct" if hosts == 1 else "locks.queued"
    elif way == "lazy":
        counter = "locks.bundled_operations"
    return Row(setup, case, path, references, target, counter=counter)


def library(
    name: str,
    hosts: int,
    command: tuple[str, ...],
    case: str,
    references: tuple[Figure, ...],
    target: float,
    way: str = "library",
) -> Row:
    """On the system's Open MPI, except where the reference is Open MPI 5 alone."""
    mpi = "ompi5" if hosts == 1 and command != NWCHEM else "ompi"
    job = (mpi, way, hosts)
    return mpi_row(f"libptrma-mpi-{name}", job, command, case, references, target)


def nwchem(case: str, hosts: int, reference: tuple[str, int], target: float) -> Row:
    """The reference is a way and a number of hosts. Equal setups run only once a round."""
    theirs = replace(without_ptrma("ompi", *reference, *NWCHEM), only=case)
    row = library("shm" if hosts == 1 else "tcp", hosts, NWCHEM, case, best((theirs,), case), target)
    return row if reference[1] == hosts else replace(row, suffix="_over_one_host")


def nwchem_floor(case: str) -> Row:
    """Its windows are libptrma-mpi's on one host."""
    row = nwchem(case, 1, ("shipped", 1), 1.0)
    bare = replace(row.setup, name="floor", job=("ompi", "bare", "2", "2"))
    return replace(row, setup=bare, target=None)


def btl(name: str, command: tuple[str, ...], case: str, reference: Setup, target: float) -> Row:
    job = ("ompi5", "btl", 2)
    return mpi_row(f"btl-ofi-{name}", job, command, case, best((reference,), case), target)


def demo(name: str, way: str) -> Row:
    setup = Setup(name, ("demo",), ptrma_env(""), "shm", job=("ompi", way, "1", "2"))
    shipped = without_ptrma("ompi", "shipped", 1, "demo")
    return Row(setup, "demo", None, best((shipped,), "demo"), None)


def windowless(mpi: str, ranks: int, case: str, target: float) -> Row:
    """What `ptrma run` costs a job that it cannot help."""
    name, command = f"ptrma-run-{mpi}", ("windowless",)
    ours = Setup(name, command, job=(mpi, "library", "1", str(ranks)), only=case)
    shipped = Setup(f"{mpi} shipped", command, job=(mpi, "shipped", "1", str(ranks)), only=case)
    return Row(ours, case, None, best((shipped,), case), target)


def matching(kind: str, counter: str) -> Row:
    """Flat cost: a search that grew with the queue would give a ratio in the hundreds."""
    few = (Figure(SELF, f"match_{kind}_10"),)
    return Row(SELF, f"match_{kind}_10000", "queued", few, 1.5, counter=counter)


def contended(ranks: int, field: str) -> Row:
    """Both sides let the library allocate the window."""
    setup = Setup(f"shm-mapped-{ranks}-processes", ("contend", str(ranks)), ptrma_env("shm"), "shm")
    case = "contended_lock"
    target = 0.8 if field == "per_ms" else 2.0
    return Row(setup, case, "mapped", open_mpi(ranks, case, field), target, field)


def at_scale(link: str, case: str) -> Setup:
    return Setup(f"{link}-scale", ("scale",), ptrma_env(link), link, only=case)


def flat(link: str, case: str, small: str, target: float | None, field: str = "median") -> Row:
    reference = (Figure(at_scale(link, small), small, field),)
    return Row(at_scale(link, case), case, None, reference, target, field)


def requests(name: str, hosts: int) -> Row:
    """Between hosts each request is really outstanding; on mapped memory it is complete at once."""
    few, many = (f"requests_{count}" for count in (1000, 1000000))
    command = ("mpi", "--barrier")
    reference = library(name, hosts, command, few, (), 2.0).figure
    return library(name, hosts, command, many, (reference,), 2.0)


def mpi_windows(mpi: str, count: int) -> Row:
    """Nearly as many windows as that MPI can have by itself."""
    name, job, command = f"libptrma-mpi-{mpi}-scale", (mpi, "library", 1), ("mpi", "--barrier")
    few = mpi_row(name, job, command, f"windows_{count // 1000}", (), 2.0).figure
    return mpi_row(name, job, command, f"windows_{count}", (few,), 2.0)


def scale_rows(link: str) -> tuple[Row, ...]:
    """A crowd of 16 on two cores may lose half its throughput before we call it a collapse."""
    return (
        Row(at_scale(link, "idle_endpoint"), "idle_endpoint", None, (), 4096, "kib"),
        Row(at_scale(link, "peer"), "peer", None, (), 64, "kib"),
        Row(at_scale(link, "peer"), "peer", None, (), None, "own_kib"),
        flat(link, "fetch_add_256_peers", "fetch_add", 1.5),
        flat(link, "fetch_add_100000_regions", "fetch_add", 1.5),
        flat(link, "transfer_4g", "transfer_256m", 1.5),
        flat(link, "crowd_of_16", "crowd_of_2", 0.5, "per_ms"),
    )


def meeting(link: str, ranks: int) -> tuple[Row, ...]:
    """First contact. What a rank pays for each peer must not grow with the size of the job."""

    def row(size: int, case: str, field: str) -> Row:
        name = f"{link}-{size}-processes"
        setup = Setup(name, ("meet", str(size)), ptrma_env(link), link)
        if size == 16 or field == "ms":
            return Row(setup, case, None, (), None, field)
        reference = (row(16, case, field).figure,)
        return Row(setup, case, None, reference, 2.0 if field == "cpu_us" else 1.5, field)

    fields = ("ms", "cpu_us", "kib", "descriptors", *(("address_kib",) if link == "shm" else ()))
    return (
        *(row(ranks, "neighbours", field) for field in ("ms", "cpu_us", "descriptors")),
        *(row(ranks, "all", field) for field in fields),
    )


def flood(case: str) -> Row:
    ours = Setup("tcp-polling", ("flood", "ptrma"), ptrma_env("tcp"), "tcp")
    theirs = tuple(
        replace(setup, command=("flood", "tcp;ofi_rxm")) for setup in stock("tcp;ofi_rxm", "polling")
    )
    return Row(ours, case, "batched", best(theirs, case), 1.0)


def connected(link: str) -> tuple[Row, ...]:
    """A connected endpoint against an RDM one and the stock provider's, and among many."""

    def setup(clients: str) -> Setup:
        name = f"{link}-connected-{clients}"
        return Setup(name, ("connected", "ptrma", clients), ptrma_env(link), link)

    theirs = tuple(replace(s, command=("connected", "tcp", "1")) for s in stock("tcp", "connected"))
    one, many = setup("1"), setup("1000")
    cases = ("ping_pong", "get_8", "get_1m")
    return (
        *(Row(one, case, None, best((setup("rdm"),), case), 1.05) for case in cases),
        *(Row(one, case, None, best(theirs, case), 1.0, suffix=".stock") for case in cases),
        # From two connections on, tcp polls by epoll.
        Row(many, "ping_pong", None, best((setup("2"),), "ping_pong"), 1.5),
        *(
            Row(many, "client", None, best((setup("100"),), "client", field), 1.5, field)
            for field in ("cpu_us", "kib")
        ),
    )


def accumulate(setup: Setup, path: str | None, reference: str) -> Row:
    return Row(setup, "accumulate_1m", path, (Figure(setup, reference),), 1.5)


def counted(plain: Setup, path: str, size: str) -> Row:
    setup = replace(plain, name=f"{plain.name}-counted", command=(*plain.command, "--counted"))
    return Row(setup, f"put_{size}", path, (Figure(plain, f"put_{size}"),), 1.2)


def notified_rows(computing: Setup, polling: Setup, path: str) -> tuple[Row, ...]:
    """An event costs little beside its data, and a small write with one no more than a message."""
    sizes = ("64k", "1m")
    return (
        *(counted(setup, path, size) for setup in (computing, polling) for size in sizes),
        *(
            Row(polling, f"writedata_{size}", path, (Figure(polling, f"put_{size}"),), 1.2)
            for size in sizes
        ),
        Row(polling, "writedata_round_trip", "ring", (Figure(polling, TAGGED),), 1.0),
    )


def overlap(setup: Setup) -> Row:
    return Row(setup, "put_16m_overlap", None, (), None, "overlap_percent")


SHM_MAPPED = ptrma("shm-mapped-computing", "shm", "computing", "--mapped")
SHM_MAPPED_POLLING = ptrma("shm-mapped-polling", "shm", "polling", "--mapped")
SHM_POLLING = ptrma("shm-private-polling", "shm", "polling")
SHM_COMPUTING = ptrma("shm-private-computing", "shm", "computing")
TCP_POLLING = ptrma("tcp-polling", "tcp", "polling")
TCP_COMPUTING = ptrma("tcp-computing", "tcp", "computing")
TCP_INTERMITTENT = ptrma("tcp-intermittent", "tcp", "intermittent")
SELF = ptrma("self", "self", "self")
# Apart, because an open window adds a look-up to every operation.
SHM_LOCKS = ptrma(SHM_MAPPED.name, "shm", "computing", "--mapped", "--locks")
TCP_LOCKS = ptrma(TCP_POLLING.name, "tcp", "polling", "--locks")

STOCK_SHM = stock("shm", "polling")
STOCK_TCP = stock("tcp", "polling", "--no-atomic")
STOCK_RXM = stock("tcp;ofi_rxm", "computing", "--auto")

TCP_ROUND_TRIP = floor("tcp_round_trip_polling")
FUTEX_WAKE = floor("futex_wake_computing", "futex_wake_computing_short_slice")
TCP_WAKE = floor("tcp_wake_computing", "tcp_wake_computing_short_slice")
SPARSE = "fetch_add_sparse"
KEPT = "compute_kept"
EPOCH = "lock_put_unlock"
TAGGED = "tagged_round_trip"

MPI_CASES = (EPOCH, "fetch_add_flush")
COMPUTING = ("mpi", "--create")
IN_BARRIER = ("mpi", "--barrier", "--create")
NWCHEM = ("nwchem",)
PT2PT = without_ptrma("ompi", "pt2pt", 2, *IN_BARRIER)
OMPI5_TCP = without_ptrma("ompi5", "shipped", 2, *IN_BARRIER)
EVERY_MPI = (PT2PT, OMPI5_TCP, without_ptrma("mpich", "shipped", 2, *IN_BARRIER))
BTL_SOCKETS = without_ptrma("ompi5", "btl", 2, *COMPUTING)
SCF = "nwchem_scf"
CCSD = "nwchem_ccsd"

# The round trips that a step of each pattern needs between two hosts.
TRIPS = {
    "lock_put_unlock": 2,
    **dict.fromkeys(("lock_all_get", "put_flush", "fetch_add", "rget_wait"), 1),
    **dict.fromkeys(("scattered_puts", "scattered_gets", "scattered_adds"), 1),
    **dict.fromkeys(("column_get", "tile_add", "fresh_type_get", "transpose_get"), 1),
    **dict.fromkeys(("large_get", "large_add", "contended_add"), 1),
    "contended_lock": 3,
    "fence_halo": 0.5,
    "pscw_halo": 1,
    "signal_round_trip": 3,
}
COUNTING = Setup(
    "round-trips",
    ("trips", "allocate", "1"),
    ptrma_env(""),
    "tcp",
    job=("ompi", "library", "2", "2"),
    counts=True,
)

ROWS = (
    Row(SELF, "fetch_add", "direct", best(STOCK_SHM, "fetch_add"), 0.2),
    Row(SELF, "compare_swap", "direct", best(STOCK_SHM, "fetch_add"), 0.2),
    matching("posted", "messages.received"),
    matching("unexpected", "messages.unexpected"),
    Row(SHM_MAPPED, "put_8", "mapped", best(STOCK_SHM, "put_8"), 0.15),
    Row(SHM_MAPPED, "get_8", "mapped", best(STOCK_SHM, "get_8"), 0.15),
    Row(SHM_MAPPED, "fetch_add", "mapped", best(STOCK_SHM, "fetch_add"), 0.25),
    Row(SHM_MAPPED, "put_1m", "mapped", floor("memcpy_1m"), 1.1),
    Row(SHM_LOCKS, EPOCH, "mapped", open_mpi(2, EPOCH), 1.5, counter="locks.direct"),
    Row(SHM_POLLING, "put_8", "ring", best(STOCK_SHM, "put_8"), 0.7),
    Row(SHM_POLLING, "get_8", "ring", best(STOCK_SHM, "get_8"), 0.7),
    Row(SHM_POLLING, "fetch_add", "ring", best(STOCK_SHM, "fetch_add"), 0.7),
    Row(SHM_POLLING, "put_8_stream", "ring", best(STOCK_SHM, "put_8_stream"), 0.5),
    Row(SHM_POLLING, "put_1m", "copy", best(STOCK_SHM, "put_1m"), 0.95),
    Row(SHM_POLLING, TAGGED, "ring", best(STOCK_SHM, TAGGED), 0.95),
    Row(SHM_COMPUTING, "put_8", "copy", floor("cma_write_8"), 1.25),
    Row(SHM_COMPUTING, "get_8", "copy", floor("cma_write_8"), 1.25),
    Row(SHM_COMPUTING, "fetch_add", "copy", floor("cma_read_then_write_8"), 1.25),
    Row(SHM_COMPUTING, SPARSE, "copy", floor("cma_read_then_write_8_sparse"), 1.25),
    Row(SHM_COMPUTING, SPARSE, "copy", (), 97, KEPT),
    Row(SHM_COMPUTING, "idle", None, (), 0.1, "cpu_percent"),
    Row(TCP_POLLING, "put_8", "batched", TCP_ROUND_TRIP, 1.2),
    Row(TCP_POLLING, "get_8", "batched", TCP_ROUND_TRIP, 1.2),
    Row(TCP_POLLING, "fetch_add", "batched", TCP_ROUND_TRIP, 1.2),
    Row(TCP_POLLING, TAGGED, "batched", TCP_ROUND_TRIP, 1.2),
    Row(TCP_LOCKS, EPOCH, "batched", TCP_ROUND_TRIP, 1.3, counter="locks.bundled_operations"),
    Row(TCP_POLLING, "put_8_stream", "batched", best(STOCK_TCP, "put_8_stream"), 0.15),
    Row(TCP_POLLING, "put_1m", "bulk", best(STOCK_TCP, "put_1m"), 1.0),
    flood("flood_one_way"),
    flood("flood_with_replies"),
    Row(TCP_COMPUTING, "put_8", "batched", best(STOCK_RXM, "put_8"), 0.5),
    Row(TCP_COMPUTING, "get_8", "batched", best(STOCK_RXM, "get_8"), 0.5),
    Row(TCP_COMPUTING, "fetch_add", "batched", best(STOCK_RXM, "fetch_add"), 0.5),
    Row(TCP_COMPUTING, SPARSE, "batched", TCP_WAKE, 1.15),
    floor_row("tcp_wake_computing_safe", TCP_WAKE),
    Row(TCP_COMPUTING, SPARSE, "batched", (), 97, KEPT),
    floor_row("tcp_wake_computing_short_slice", (), KEPT),
    floor_row("tcp_wake_computing_safe", (), KEPT),
    Row(TCP_COMPUTING, SPARSE, "batched", best(STOCK_RXM, SPARSE, KEPT), 1, KEPT, suffix=".stock"),
    Row(TCP_COMPUTING, "idle", None, (), 0.1, "cpu_percent"),
    Row(TCP_INTERMITTENT, SPARSE, "batched", TCP_WAKE, 2.0),
    accumulate(SHM_MAPPED, "mapped", "put_1m"),
    accumulate(SHM_COMPUTING, "copy", "get_put_1m"),
    accumulate(TCP_POLLING, "bulk", "put_1m"),
    *notified_rows(SHM_MAPPED, SHM_MAPPED_POLLING, "mapped"),
    *notified_rows(SHM_COMPUTING, SHM_POLLING, "copy"),
    overlap(SHM_COMPUTING),
    overlap(TCP_COMPUTING),
    *(
        floor_row("tcp_transpose_computing", floor("tcp_transpose_polling", field=f), f)
        for f in ("median", "mean")
    ),
    Row(at_scale("shm", "address"), "address", None, (), 64, "bytes"),
    *scale_rows("shm"),
    *scale_rows("tcp"),
    *(row for link in ("shm", "tcp") for ranks in (16, 64, 256) for row in meeting(link, ranks)),
    *connected("shm"),
    *connected("tcp"),
    flat("shm", "ranges_1000000", "ranges_1000", 2.0),
    flat("shm", "windows_100000", "windows_100", 2.0),
    mpi_windows("ompi", 60000),
    mpi_windows("mpich", 2000),
    requests("shm-scale", 1),
    requests("tcp-scale", 2),
    flat("shm", "puts_by_2_threads", "puts_by_1_thread", 1.2, "per_ms"),
    # Two threads on their own contexts of a scalable endpoint.
    flat("shm", "puts_by_2_contexts", "puts_by_1_thread", 1.7, "per_ms"),
    *(contended(ranks, field) for ranks in (2, 4, 8, 16) for field in ("per_ms", "worst_wait")),
    *(btl("tcp-computing", COMPUTING, case, BTL_SOCKETS, 0.25) for case in MPI_CASES),
    *(btl("tcp-barrier", IN_BARRIER, case, OMPI5_TCP, 1.0) for case in MPI_CASES),
    *(library("shm-computing", 1, ("mpi",), case, open_mpi(2, case), 2.0) for case in MPI_CASES),
    # osc/pt2pt does not wait for the grant either.
    library("lazy-tcp-barrier", 2, IN_BARRIER, EPOCH, best((PT2PT,), EPOCH), 0.5, "lazy"),
    *(
        library("tcp-barrier", 2, IN_BARRIER, case, best(EVERY_MPI, case), 0.6)
        for case in ("accumulate_flush", "strided_get")
    ),
    floor_row("tcp_round_trip_probing", best(EVERY_MPI, "accumulate_flush")),
    *(library("tcp-computing", 2, COMPUTING, case, TCP_WAKE, 1.0) for case in MPI_CASES),
    floor_row("tcp_two_round_trips_polling", TCP_WAKE),
    library("lazy-tcp-computing", 2, COMPUTING, EPOCH, TCP_WAKE, 1.0, "lazy"),
    *(Row(COUNTING, case, None, (), trips) for case, trips in TRIPS.items()),
    nwchem(SCF, 2, ("pt2pt", 2), 0.75),
    nwchem(SCF, 2, ("shipped", 1), 1.05),
    nwchem_floor(SCF),
    nwchem(SCF, 1, ("shipped", 1), 1.0),
    nwchem(CCSD, 1, ("shipped", 1), 1.0),
    nwchem(CCSD, 2, ("shipped", 1), 2.0),
    nwchem_floor(CCSD),
    demo("btl-ofi-shm", "btl"),
    demo("libptrma-mpi-shm", "library"),
    *(windowless(mpi, 2, "no_window", 1.02) for mpi in ("ompi", "ompi5", "mpich")),
    windowless("ompi", 1, "children", 1.1),
)
