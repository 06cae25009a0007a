"""Measures `discover` beside PySINDy, pointwise and weak, on the same data and the same noise.

Usage: discovery_cases.py PROGRAM FOLDER [FILTER [SEEDS]]

FIELDWRIGHT_DATA names the folder of outside data. PySINDy runs where it is installed, unless
NO_PEERS is set. Prints one table row for each case and level of noise.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from independent_systems import SYSTEMS, Arrays, Terms
from scipy.io import loadmat

BURGERS: Terms = {"u": {"u*u_x": -1.0, "u_xx": 0.01}}
BULK, CROSS = 0.1 + 0.04 / 3, 0.1 + 0.01 / 3
TRANSPORT = {name: {f"u*{name}_x": -1.0, f"v*{name}_y": -1.0} for name in "huv"}
SHALLOW_WATER: Terms = {
    "h": TRANSPORT["h"] | {"u_x": -2.0, "v_y": -2.0, "h*u_x": -1.0, "h*v_y": -1.0},
    "u": TRANSPORT["u"] | {"h_x": -9.81, "u_xx": 2e-4, "u_yy": 2e-4},
    "v": TRANSPORT["v"] | {"h_y": -9.81, "v_xx": 2e-4, "v_yy": 2e-4},
}
NAVIER_STOKES: Terms = {
    "u": TRANSPORT["u"] | {"u_xx": BULK, "u_yy": 0.01, "v_xy": CROSS, "1": -2.0},
    "v": TRANSPORT["v"] | {"v_xx": 0.01, "v_yy": BULK, "u_xy": CROSS, "1": 3.0},
}
PYSINDY_FILES: dict[str, Terms] = {
    "burgers": {"u": {"u*u_x": -1.0, "u_xx": 0.1}},
    "kdv": {"u": {"u*u_x": -6.0, "u_xxx": -1.0}},
    "kuramoto_sivishinky": {"u": {"u*u_x": -1.0, "u_xx": -1.0, "u_xxxx": -1.0}},
}
COORDINATES = ("t", "x", "y")
Case = tuple[str, Callable[[], tuple[Arrays, Terms]], list[float]]


def from_mat(name: str) -> tuple[Arrays, Terms]:
    file = loadmat(Path(os.environ["FIELDWRIGHT_DATA"]) / "pysindy" / f"{name}.mat")
    u, t = (file["uu"], file["tt"]) if "uu" in file else (file["usol"], file["t"])
    return {"t": t.ravel(), "x": file["x"].ravel(), "u": u.real.T[None]}, PYSINDY_FILES[name]


def cases(program: str, folder: Path) -> Iterator[Case]:
    def generated(system: str, samples: int, terms: Terms, stride: int = 1) -> tuple[Arrays, Terms]:
        path = folder / f"{system}.npz"
        if not path.exists():
            options = ["--samples", str(samples), "--seed", "1", "-o", str(path)]
            subprocess.run([program, "generate", system, *options], check=True, capture_output=True)
        arrays = dict(np.load(path))
        arrays["t"] = arrays["t"][::stride]
        return arrays | {name: arrays[name][:, ::stride] for name in terms}, terms

    for name in PYSINDY_FILES:
        yield f"pysindy/{name}", partial(from_mat, name), [0, 0.01, 0.1]
    yield "generated/burgers", partial(generated, "burgers", 100, BURGERS), [0, 0.01, 0.1]
    yield "generated/fifth-frames", partial(generated, "burgers", 100, BURGERS, 5), [0]
    for system, terms in [("shallow-water", SHALLOW_WATER), ("navier-stokes", NAVIER_STOKES)]:
        yield f"plane/{system}", partial(generated, system, 20, terms), [0, 0.01]
    for name, make in SYSTEMS.items():
        yield f"independent/{name}", make, [0, 0.01]


def with_noise(arrays: Arrays, level: float, seed: int) -> Arrays:
    random = np.random.default_rng(seed)

    def noisy(values: np.ndarray) -> np.ndarray:
        if np.iscomplexobj(values):
            return noisy(values.real) + 1j * noisy(values.imag)
        return values + level * values.std() * random.standard_normal(values.shape)

    return {name: a if name in COORDINATES else noisy(a) for name, a in arrays.items()}


def worst_error(found: Terms, truth: Terms) -> float:
    """Infinite unless the terms are exactly the true ones."""
    if any(found.get(field, {}).keys() != terms.keys() for field, terms in truth.items()):
        return float("inf")
    return max(abs(found[f][name] / value - 1) for f in truth for name, value in truth[f].items())


def ours(program: str, folder: Path, arrays: Arrays, truth: Terms) -> float:
    np.savez(folder / "case.npz", **arrays)  # type: ignore[arg-type, unused-ignore]
    command = [program, "discover", str(folder / "case.npz"), "-o", str(folder / "case.toml")]
    # Terms in coordinates or functions are never in the default library, so they are offered.
    names = {name for terms in truth.values() for name in terms}
    extra = [name for name in names if "(" in name or name[:2] in ("x*", "t*")]
    command += ["--terms", ",".join(extra)] if extra else []
    done = subprocess.run([*command, "--json"], capture_output=True, text=True)
    report = json.loads(done.stdout or "{}")
    found: Terms = report.get("terms", {})
    for rival in report.get("rivals", []):
        terms, true = found[rival["field"]], truth[rival["field"]]
        if rival["ambiguous"] and len(rival["with"]) == 1 and rival["without"] not in true:
            terms[rival["with"][0]] = terms.pop(rival["without"])
            print(f"the true term is a rival that was named as ambiguous: {rival}", file=sys.stderr)
    error = worst_error(found, truth)
    if error == float("inf"):
        print(found or done.stderr, file=sys.stderr)
    return error


def cell(run: Callable[[Arrays], float], datasets: list[Arrays]) -> str:
    errors, seconds = [], []
    for arrays in datasets:
        began = time.monotonic()
        errors.append(run(arrays))
        seconds.append(time.monotonic() - began)
    error, right = statistics.median(errors), sum(np.isfinite(errors))
    text = f"{error:.1e}" if np.isfinite(error) else "wrong terms"
    return f"{text} ({right}/{len(errors)}), {statistics.median(seconds):.0f} s"


def main(program: str, folder: Path, pattern: str, seeds: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, make, levels in cases(program, folder):
        if pattern not in name:
            continue
        arrays, truth = make()
        for level in levels:
            datasets = [with_noise(arrays, level, seed) for seed in range(seeds if level else 1)]
            cells = [cell(partial(ours, program, folder, truth=truth), datasets)]
            if "NO_PEERS" not in os.environ and not name.startswith("independent"):
                from pysindy_peer import fit

                for weak in (False, True):
                    cells.append(
                        cell(partial(fit, truth=truth, weak=weak, judge=worst_error), datasets[:1])
                    )
            print(f"| {name} | {level:.0%} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    pattern, seeds = [*sys.argv[3:], *["", "5"][len(sys.argv) - 3 :]]
    main(sys.argv[1], Path(sys.argv[2]), pattern, int(seeds))
