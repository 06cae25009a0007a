"""The look-ahead cases of `fieldwright bench` in jitted, vmapped diffrax, on the same data.

Usage: diffrax_cases.py PROGRAM CASE...
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from timing import report, split

# The time derivative of a state [field, space...], given the grid's spacing.
Rates = Callable[[Array, float], Array]


def burgers(state: Array, dx: float) -> Array:
    left, u, right = state[:, :-2], state[:, 1:-1], state[:, 2:]
    rate = -u * (right - left) / (2 * dx) + 0.01 * (right - 2 * u + left) / dx**2
    return jnp.pad(rate, ((0, 0), (1, 1)))


def slope(u: Array, axis: int, dx: float) -> Array:
    return (jnp.roll(u, -1, axis) - jnp.roll(u, 1, axis)) / (2 * dx)


def bend(u: Array, axis: int, dx: float) -> Array:
    return (jnp.roll(u, -1, axis) - 2 * u + jnp.roll(u, 1, axis)) / dx**2


def shallow_water(state: Array, dx: float) -> Array:
    (h, u, v), along_x, along_y = state, slope(state, 1, dx), slope(state, 2, dx)
    viscous = 0.0002 * (bend(state[1:], 1, dx) + bend(state[1:], 2, dx))
    forces = [
        -(2 + h) * (along_x[1] + along_y[2]),
        viscous[0] - 9.81 * along_x[0],
        viscous[1] - 9.81 * along_y[0],
    ]
    return jnp.stack(forces) - u * along_x - v * along_y


def navier_stokes(state: Array, dx: float) -> Array:
    (u, v), along_x, along_y = state, slope(state, 1, dx), slope(state, 2, dx)
    xx, yy, xy = bend(state, 1, dx), bend(state, 2, dx), slope(along_x, 2, dx)
    along, mixed = 0.1 + 0.04 / 3, 0.1 + 0.01 / 3
    forces = [
        along * xx[0] + 0.01 * yy[0] + mixed * xy[1] - 2,
        0.01 * xx[1] + along * yy[1] + mixed * xy[0] + 3,
    ]
    return jnp.stack(forces) - u * along_x - v * along_y


# Each system's fields, its usual number of trajectories, and its equation.
SYSTEMS: dict[str, tuple[str, int, Rates]] = {
    "burgers": ("u", 32, burgers),
    "shallow-water": ("huv", 2, shallow_water),
    "navier-stokes": ("uv", 2, navier_stokes),
}


def time_case(program: str, name: str) -> None:
    family, sizes = split(name)
    system = family.removeprefix("lookahead-grad-")
    fields, usual, rates = SYSTEMS[system]
    [samples] = sizes or [usual]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.npz")
        command = [program, "generate", system, "--samples", str(samples), "--seed", "0"]
        subprocess.run([*command, "-o", path], check=True, capture_output=True)
        data = dict(np.load(path))
    clean = np.stack([data[field] for field in fields], axis=2)
    noisy = jnp.asarray(clean + 1e-3 * np.random.default_rng(0).normal(size=clean.shape), "float32")
    dx, dt = (float(data[axis][1] - data[axis][0]) for axis in "xt")

    def advance(state: Array) -> Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _time, y, _args: rates(y, dx)),
            diffrax.Tsit5(),
            t0=0.0,
            t1=dt,
            dt0=None,
            y0=state,
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
            # Enough checkpoints that no step is recomputed, which is diffrax's fastest setting.
            adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=32),
            max_steps=1600,
        ).ys[0]

    def loss(trajectories: Array) -> Array:
        forecasts = jax.vmap(jax.vmap(advance))(trajectories[:, :-1])
        return jnp.sum((forecasts - trajectories[:, 1:]) ** 2)

    step = jax.jit(jax.value_and_grad(loss))
    device = f"{diffrax.__version__} on {jax.devices()[0].device_kind}"
    report(name, "diffrax", device, [lambda: step(noisy)[1].block_until_ready()])


if __name__ == "__main__":
    for case in sys.argv[2:]:
        time_case(sys.argv[1], case)
