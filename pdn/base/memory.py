"""Refuses work that the free memory cannot hold, before it is allocated."""

from pdn.base.errors import InputError

OUT_OF_MEMORY = (
    "ran out of memory, so no result was reached; use a machine with more, a coarser mesh, or fewer"
    " channels, bins or outputs"
)
_WORTH_CHECKING = 2**28  # bytes; for less, asking would cost a short job more than it could save
_EXHAUSTED = 2**26  # bytes; about what a new thread or library reserves


def free_memory() -> int:
    """Return the bytes left by the machine, by any container, and by a cap on address space."""
    import proclimits
    import psutil

    free = [psutil.virtual_memory().available]
    if container := proclimits.get_memory_budget():
        free.append(container.available)
    if psutil.LINUX:  # which alone enforces that cap
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free.append(cap - process.memory_info().vms)
    return max(int(min(free)), 0)


def ran_out(error: Exception) -> bool:
    """Say whether a fault came from a lack of memory, as a thread that cannot start may have."""
    return isinstance(error, MemoryError) or free_memory() < _EXHAUSTED


def require_memory(size: float, job: str, remedy: str) -> None:
    """Refuse a `job` that is about to take `size` more bytes, if they are not free."""
    if size > _WORTH_CHECKING and size > (free := free_memory()):
        raise InputError(
            f"{job} needs about {size / 1e9:,.2f} GB more memory, and {free / 1e9:,.2f} GB is free;"
            f" {remedy}"
        )
