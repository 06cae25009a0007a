"""Times a call by the same rule as `fieldwright bench`."""

import json
import statistics
import time
from collections.abc import Callable, Iterable

CALLS = 5
SECONDS = 1.0


def split(name: str) -> tuple[str, list[int]]:
    """A case's family, and the sizes that end its name, as in `matmul-8x4x2`."""
    family, _, last = name.rpartition("-")
    return (family, [int(size) for size in last.split("x")]) if last[0].isdigit() else (name, [])


def times_of(call: Callable[[], object], least: int) -> list[float]:
    began = time.perf_counter()
    times: list[float] = []
    while len(times) < least or time.perf_counter() - began < SECONDS:
        clock = time.perf_counter()
        call()
        times.append(time.perf_counter() - clock)
    return times


def median_seconds(call: Callable[[], object]) -> float:
    """`call` must wait for its device. It first compiles, then fills caches and raises clocks."""
    call()
    times_of(call, 1)
    return statistics.median(times_of(call, CALLS))


def report(name: str, peer: str, device: str, calls: Iterable[Callable[[], object]]) -> None:
    """Prints a JSON line with the time of the fastest of `calls`, which do the same work."""
    seconds = min(map(median_seconds, calls))
    print(
        json.dumps({"name": name, "peer": peer, "device": device, "seconds": seconds}), flush=True
    )
