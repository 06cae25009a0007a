"""The error of an oracle on generated Burgers data, which no general method can expect to beat.

It knows the equation, the six numbers that make a first frame and their ranges, and it starts its
least-squares fit at their true values.

Usage: burgers_limit.py TRUTH OBSERVED
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import least_squares

jax.config.update("jax_enable_x64", True)
X = np.linspace(0, 1, 128)
SUBSTEPS = 32
BOUNDS = ([0, 0.2, 0.05, 0, 0.6, 0.05], [2, 0.4, 0.15, 2, 0.8, 0.15])


def first_frame(numbers: jax.Array) -> jax.Array:
    rise, dip = (h * jnp.exp(-0.5 * ((X - at) / w) ** 2) for h, at, w in numbers.reshape(2, 3))
    return rise - dip


def rate(u: jax.Array) -> jax.Array:
    slope, bend = (u[2:] - u[:-2]) / (2 * X[1]), jnp.diff(u, 2) / X[1] ** 2
    return jnp.pad(0.01 * bend - u[1:-1] * slope, 1)


def step(u: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
    h, a = 1 / 15 / SUBSTEPS, rate(u)
    b = rate(u + h / 2 * a)
    c = rate(u + h / 2 * b)
    return u + h / 6 * (a + 2 * b + 2 * c + rate(u + h * c)), u


@jax.jit
def trajectory(numbers: jax.Array) -> jax.Array:
    return jax.lax.scan(step, first_frame(numbers), None, 15 * SUBSTEPS + 1)[1][::SUBSTEPS]


jacobian = jax.jit(jax.jacfwd(trajectory))


def error(truth: np.ndarray, observed: np.ndarray) -> float:
    seen, middle = ~np.isnan(observed), np.mean(BOUNDS, axis=0)
    true = least_squares(lambda p: first_frame(p) - truth[0], middle, bounds=BOUNDS).x
    fitted = least_squares(
        lambda p: (np.array(trajectory(p)) - observed)[seen],
        true,
        lambda p: np.array(jacobian(p))[seen],
        bounds=BOUNDS,
    ).x
    return float(np.linalg.norm(trajectory(fitted) - truth) / np.linalg.norm(truth))


if __name__ == "__main__":
    errors = list(map(error, *(np.load(path)["u"] for path in sys.argv[1:3])))
    print(f"relative L2 error: mean {np.mean(errors):.2e}, median {np.median(errors):.2e}")
