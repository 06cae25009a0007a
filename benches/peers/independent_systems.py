"""Systems that the program has no part in: simulated with spectral derivatives and SciPy."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.integrate import solve_ivp

Arrays = dict[str, np.ndarray]
Terms = dict[str, dict[str, float]]
Rate = Callable[[float, np.ndarray], list[np.ndarray]]
LENGTH = 2 * np.pi


def derivative(values: np.ndarray, *orders: int) -> np.ndarray:
    """Of the given order along each axis of a periodic box."""
    spectrum = np.fft.fftn(values)
    waves = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in values.shape), indexing="ij")
    for wave, order in zip(waves, orders, strict=True):
        spectrum = spectrum * (1j * wave) ** order
    result = np.fft.ifftn(spectrum)
    return result if np.iscomplexobj(values) else result.real


def laplacian(values: np.ndarray) -> np.ndarray:
    return derivative(values, 2, 0) + derivative(values, 0, 2)


def smooth_field(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    waves = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij")
    envelope = np.exp(-sum(wave**2 for wave in waves) / 12)
    field = np.fft.ifftn(np.fft.fftn(random.standard_normal(shape)) * envelope).real
    return field / np.abs(field).max()


def solved(
    rate: Rate,
    terms: Terms,
    shape: tuple[int, ...],
    times: np.ndarray,
    samples: int = 3,
    start: Callable[[np.ndarray], np.ndarray] = lambda fields: fields,
    names: str = "",
) -> tuple[Arrays, Terms]:
    random, runs = np.random.default_rng(7), []
    for _ in range(samples):
        first = start(np.array([smooth_field(random, shape) for _ in terms]))
        run = solve_ivp(
            lambda t, state: np.ravel(rate(t, state.reshape(-1, *shape))),
            (times[0], times[-1]),
            first.ravel(),
            "DOP853",
            times,
            rtol=1e-10,
            atol=1e-12,
        )
        runs.append(run.y.T.reshape(len(times), -1, *shape))
    arrays = {axis: np.arange(n) * LENGTH / n for axis, n in zip("xy", shape, strict=False)}
    fields = {name: np.array(runs)[:, :, i] for i, name in enumerate(names or terms)}
    return {"t": times} | arrays | fields, terms


def allen_cahn(_: float, f: np.ndarray) -> list[np.ndarray]:
    return [0.02 * derivative(f[0], 2) + f[0] - f[0] ** 3]


def fitzhugh_nagumo(_: float, f: np.ndarray) -> list[np.ndarray]:
    u, v = f
    return [0.03 * laplacian(u) + u - u**3 - v, 0.06 * laplacian(v) + 0.4 * u - 0.3 * v]


def anisotropic(_: float, f: np.ndarray) -> list[np.ndarray]:
    weights = {(1, 0): -0.8, (0, 1): 0.3, (2, 0): 0.05, (1, 1): 0.03, (0, 2): 0.01}
    return [np.sum([w * derivative(f[0], *orders) for orders, w in weights.items()], axis=0)]


def schrodinger(_: float, f: np.ndarray) -> list[np.ndarray]:
    return [0.1j * derivative(f[0], 2) + 1j * np.abs(f[0]) ** 2 * f[0]]


def sine_gordon(_: float, f: np.ndarray) -> list[np.ndarray]:
    return [f[1], 0.25 * derivative(f[0], 2) - np.sin(f[0])]


def swift_hohenberg(_: float, f: np.ndarray) -> list[np.ndarray]:
    u = f[0]
    return [-0.5 * u - derivative(u, 2) / 8 - derivative(u, 4) / 256 + 0.4 * u**2 - u**3]


def porous_medium(_: float, f: np.ndarray) -> list[np.ndarray]:
    return [0.05 * derivative(f[0] ** 2, 2)]


def forced_burgers(t: float, f: np.ndarray) -> list[np.ndarray]:
    u, x = f[0], np.arange(f.shape[1]) * LENGTH / f.shape[1]
    return [-u * derivative(u, 1) + 0.1 * derivative(u, 2) + 0.5 * np.sin(x) + 0.3 * np.cos(t)]


LINE, PLANE, TIMES = (128,), (48, 40), np.linspace(0, 3, 41)
UNEVEN = np.cumsum(np.random.default_rng(1).uniform(0.03, 0.12, 41))
CUBES = {"u_re": {"u_re^2*u_im": -1.0, "u_im^3": -1.0}, "u_im": {"u_re^3": 1.0, "u_re*u_im^2": 1.0}}
SYSTEMS: dict[str, Callable[[], tuple[Arrays, Terms]]] = {
    "allen-cahn": partial(
        solved, allen_cahn, {"u": {"u_xx": 0.02, "u": 1.0, "u^3": -1.0}}, LINE, UNEVEN
    ),
    "fitzhugh-nagumo": partial(
        solved,
        fitzhugh_nagumo,
        {
            "u": {"u_xx": 0.03, "u_yy": 0.03, "u": 1.0, "u^3": -1.0, "v": -1.0},
            "v": {"v_xx": 0.06, "v_yy": 0.06, "u": 0.4, "v": -0.3},
        },
        PLANE,
        TIMES,
    ),
    "anisotropic": partial(
        solved,
        anisotropic,
        {"u": {"u_x": -0.8, "u_y": 0.3, "u_xx": 0.05, "u_xy": 0.03, "u_yy": 0.01}},
        PLANE,
        TIMES,
        samples=1,
    ),
    "schrodinger": partial(
        solved,
        schrodinger,
        {"u_re": CUBES["u_re"] | {"u_im_xx": -0.1}, "u_im": CUBES["u_im"] | {"u_re_xx": 0.1}},
        LINE,
        TIMES,
        start=lambda f: f[:1] + 1j * f[1:],
        names="u",
    ),
    "sine-gordon": partial(
        solved,
        sine_gordon,
        {"u": {"v": 1.0}, "v": {"u_xx": 0.25, "sin(u)": -1.0}},
        LINE,
        TIMES,
        start=lambda f: 3 * f,
    ),
    "swift-hohenberg": partial(
        solved,
        swift_hohenberg,
        {"u": {"u": -0.5, "u_xx": -1 / 8, "u_xxxx": -1 / 256, "u^2": 0.4, "u^3": -1.0}},
        (96,),
        TIMES,
    ),
    "porous-medium": partial(
        solved,
        porous_medium,
        {"u": {"u*u_xx": 0.1, "u_x^2": 0.1}},
        LINE,
        TIMES,
        start=lambda f: 1.2 + f,
    ),
    "forced-burgers": partial(
        solved,
        forced_burgers,
        {"u": {"u*u_x": -1.0, "u_xx": 0.1, "sin(x)": 0.5, "cos(t)": 0.3}},
        LINE,
        TIMES,
    ),
}
