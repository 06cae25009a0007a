"""Reconstructs noisy fields that another discretisation made, beside kriging.

    python reconstruction_cases.py PROGRAM FOLDER [NAME...]

The peer for a history is space-time kriging with that history's stationary covariance, and is told
the noise. The peer for the large cases krigs each frame alone, with the truth's own spectrum.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import fft, integrate, linalg

Array = np.ndarray
NOISE = 0.01


def random_fields(
    random: np.random.Generator, count: int, shape: tuple[int, ...], scale: float
) -> Array:
    """Periodic fields of unit variance, whose spectrum falls as a power beyond `scale` periods."""
    squares = sum(k**2 for k in np.meshgrid(*(fft.fftfreq(n, 1 / n) for n in shape), indexing="ij"))
    axes = tuple(range(1, len(shape) + 1))
    white = fft.fftn(random.standard_normal((count, *shape)), axes=axes)
    fields = fft.ifftn(white * (1 + squares / scale**2) ** -1.5, axes=axes).real
    return np.asarray(fields / fields.std())


def solved(rate: Callable[[Array], Array], start: Array, times: Array) -> Array:
    """`[sample, t, ...]`, by SciPy's Runge-Kutta."""

    def flat_rate(_: float, values: Array) -> Array:
        return rate(values.reshape(start.shape)).ravel()

    states = integrate.solve_ivp(
        flat_rate, times[[0, -1]], start.ravel(), t_eval=times, rtol=1e-6, atol=1e-7
    ).y
    return np.moveaxis(states.reshape(*start.shape, len(times)), -1, 1)


def invasion(random: np.random.Generator, count: int) -> dict[str, Array]:
    """Fisher's equation in a box with no flux, by cosine series on a grid twice as fine."""
    x, t = np.linspace(0, 1, 65), np.linspace(0, 1, 12)
    squares = (np.pi * np.arange(65)) ** 2

    def rate(u: Array) -> Array:
        modes = fft.dctn(u, 1, axes=(1, 2)) * -(squares[:, None] + squares)
        return np.asarray(0.002 * fft.idctn(modes, 1, axes=(1, 2)) + 4 * u * (1 - u))

    start = 1 / (1 + np.exp(2 - 1.5 * random_fields(random, count, (128, 128), 5)[:, :65, :65]))
    return {"u": solved(rate, start, t)[..., ::2, ::2], "t": t, "x": x[::2], "y": x[::2]}


def solitons(random: np.random.Generator, count: int) -> dict[str, Array]:
    """A damped Korteweg-de Vries equation, by Fourier series."""
    x, t = np.arange(96) * 20 / 96, np.linspace(0, 3, 20)
    k = 2j * np.pi * fft.rfftfreq(96, x[1])

    def rate(u: Array) -> Array:
        return np.asarray(
            fft.irfft(-k / 2 * fft.rfft(u * u) + (0.02 * k**2 - 0.05 * k**3) * fft.rfft(u))
        )

    return {"u": solved(rate, 0.7 * random_fields(random, count, (96,), 3), t), "t": t, "x": x}


def drifting(
    shape: tuple[int, ...], scale: float
) -> Callable[[np.random.Generator, int], dict[str, Array]]:
    """Exact advection and diffusion, on a grid of unit steps."""

    def make(random: np.random.Generator, count: int) -> dict[str, Array]:
        axes, t = tuple(range(-len(shape), 0)), np.arange(16.0)
        waves = np.meshgrid(*(2j * np.pi * fft.fftfreq(n) for n in shape), indexing="ij")
        rates = -0.8 * waves[0] + 0.1 * sum(k**2 for k in waves)
        start = fft.fftn(random_fields(random, count, shape, scale), axes=axes)
        u = np.stack([fft.ifftn(start * np.exp(rates * now), axes=axes).real for now in t], 1)
        return {
            "u": u,
            "t": t,
            **{name: np.arange(n, dtype=float) for name, n in zip("xy", shape, strict=False)},
        }

    return make


def krige(history: Array, seen: Array, noise: float, is_periodic: bool) -> Array:
    """One trajectory, under the covariance that `history` has between frames and offsets."""
    axes, points = tuple(range(2, history.ndim)), history.shape[2:]
    torus = points if is_periodic else tuple(2 * n for n in points)
    mean = history.mean((0, *axes), keepdims=True)[0]
    modes = fft.fftn(history - mean, torus, axes)
    spectrum = np.einsum("nt...,ns...->ts...", modes, modes.conj()) / (
        len(history) * np.prod(points)
    )
    frame, *place = np.nonzero(np.isfinite(seen))
    offsets = (np.subtract.outer(own, own) % n for own, n in zip(place, torus, strict=True))
    matrix = fft.ifftn(spectrum, axes=axes).real[
        (frame[:, None], frame, *offsets)
    ] + noise**2 * np.eye(len(frame))
    weights = np.zeros((1, len(seen), *torus))
    weights[0][(frame, *place)] = linalg.solve(
        matrix, (seen - mean)[(frame, *place)], assume_a="sym"
    )
    increment = np.einsum("ts...,ns...->nt...", spectrum, fft.fftn(weights, axes=axes))
    return np.asarray(mean + fft.ifftn(increment, axes=axes).real[0, :, *map(slice, points)])


@dataclass
class Case:
    make: Callable[[np.random.Generator, int], dict[str, Array]]
    boundary: str
    equation: str
    runs: tuple[int, int]
    is_large: bool = False


CASES = {
    "invasion": Case(invasion, "zero-flux", "0.002*(u_xx + u_yy) + 4*u*(1 - u)", (60, 4)),
    "solitons": Case(solitons, "periodic", "-u*u_x + 0.02*u_xx - 0.05*u_xxx", (200, 8)),
    "large-plane": Case(
        drifting((256, 256), 10), "periodic", "-0.8*u_x + 0.1*(u_xx + u_yy)", (8, 1), True
    ),
    "long-line": Case(drifting((4096,), 100), "periodic", "-0.8*u_x + 0.1*u_xx", (20, 2), True),
}


def relative_l2(estimates: Array, truths: Array) -> float:
    return float(
        np.mean(
            [
                np.linalg.norm(a - b) / np.linalg.norm(b)
                for a, b in zip(estimates, truths, strict=True)
            ]
        )
    )


def run(program: str, folder: Path, name: str) -> None:
    case, random = CASES[name], np.random.default_rng(0)
    history, truth = (case.make(random, count) for count in case.runs)
    u, noise = truth["u"], NOISE * truth["u"].std()
    seen = np.where(
        random.random(u.shape) < 0.048, u + noise * random.standard_normal(u.shape), np.nan
    )
    folder.mkdir(parents=True, exist_ok=True)
    for part, data in {
        "history": history,
        "truth": truth,
        "observed": {**truth, "u": seen},
    }.items():
        np.savez(folder / part, allow_pickle=False, **data)
    (folder / "law.toml").write_text(
        f'boundary = "{case.boundary}"\naccuracy = 6\n[equations]\nu = "{case.equation}"\n'
    )

    if case.is_large:
        peer = [
            [krige(u[:, [t]], own[[t]], noise, True)[0] for t in range(len(own))] for own in seen
        ]
    else:
        peer = [list(krige(history["u"], own, noise, case.boundary == "periodic")) for own in seen]
    print(f"{name}: kriging {relative_l2(np.array(peer), u):.3g}", flush=True)

    def report(line: str) -> dict[str, object]:
        done = subprocess.run(
            [program, *line.split(), "--json"], cwd=folder, check=True, capture_output=True
        )
        return dict(json.loads(done.stdout))

    past, law = "--history history.npz", "--equation law.toml"
    minutes = 2 if case.is_large else 1
    for inputs in [""] if case.is_large else ["", law, past]:
        began = time.time()
        method = report(f"reconstruct observed.npz {inputs} --minutes {minutes} -o result.npz")[
            "method"
        ]
        seconds, score = time.time() - began, report("score result.npz truth.npz")
        outcome = f"{score['relative_l2']:.3g}, covered {score['coverage']:.0%}, {seconds:.0f} s"
        print(f"  {inputs or 'readings alone'}: {outcome}, {method}", flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[3:] or CASES:
        run(str(Path(sys.argv[1]).resolve()), Path(sys.argv[2]) / chosen, chosen)
