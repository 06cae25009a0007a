"""Times a call by the same rule as `fieldwright bench`."""

import json
import statistics
import time
from collections.abc import Callable

CALLS = 5
SECONDS = 1.0


def split(name: str) -> tuple[str, list[int]]:
    """A case's family, and the sizes that end its name, as in `matmul-8x4x2`."""
    family, _, last = name.rpartition("-")
    return (family, [int(size) for size in last.split("x")]) if last[0].isdigit() else (name, [])


def report(name: str, peer: str, device: str, call: Callable[[], object]) -> None:
    """Prints a JSON line with the median time of `call`, which must wait for its device."""
    call()
    call()
    began = time.perf_counter()
    times: list[float] = []
    while len(times) < CALLS or time.perf_counter() - began < SECONDS:
        clock = time.perf_counter()
        call()
        times.append(time.perf_counter() - clock)
    case = {"name": name, "peer": peer, "device": device, "seconds": statistics.median(times)}
    print(json.dumps(case), flush=True)
