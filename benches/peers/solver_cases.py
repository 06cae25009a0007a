"""The `solve` cases of `fieldwright bench` in exponax and py-pde, at no less error than ours.

Each peer gets the cheapest of its methods and steps whose error, against its own fine solution,
is within a tenth of ours or under it. Usage: solver_cases.py PROGRAM CASE...
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import version

import exponax
import jax
import jax.numpy as jnp
import numpy as np
from timing import report, split

Array = np.ndarray
WAVES, MEASURED, SLACK = 12, 4, 1.1
# As in src/bench/solves.rs: axes, length, span, turns, amplitude, runs and points.
PROBLEMS = {
    "kuramoto-sivashinsky": (1, 128.0, 20.0, 20, 0.5, 512, 256),
    "vorticity": (2, 2 * np.pi, 3.0, 4, 0.8, 16, 128),
    "bounded": (2, 1.0, 2.0, 3, 0.3, 8, 128),
}


def starts(name: str, runs: int, points: int) -> Array:
    axes, _, _, most, amplitude, *_ = PROBLEMS[name]
    x = (np.arange(points) + 0.5 * (name == "bounded")) / points
    total = np.zeros((runs, *[points] * axes))
    for run, wave in np.ndindex(runs, WAVES):
        product = np.array(amplitude * 2 ** ((axes - 1) / 2))
        for axis in range(axes):
            turns, phase = np.sqrt([2, 3]) * (1 + axis + 3 * (wave + WAVES * run)) ** 2 % 1
            phase = np.floor(2 * phase) / 2 if name == "bounded" else phase
            along = np.cos(2 * np.pi * ((1 + np.floor(turns * most)) * x + phase))
            product = np.multiply.outer(product, along)
        total[run] += product
    return total


def counts(first: int) -> Iterator[int]:
    return (round(first * 1.12**power) for power in range(60))


def is_within(found: Array, reference: Array, error: float) -> bool:
    return bool(np.linalg.norm(found - reference) <= SLACK * error * np.linalg.norm(reference))


def exponax_calls(name: str, u: Array, error: float, grad: bool) -> Iterator[Callable[[], object]]:
    axes, length, span, *_ = PROBLEMS[name]
    states = jnp.asarray(u[:, None], "float32")

    def solver(order: int, steps: int) -> Callable[[jax.Array], jax.Array]:
        shape = (axes, length, u.shape[1], span / steps)
        stepper = (
            exponax.stepper.KuramotoSivashinskyConservative(*shape, order=order)
            if axes == 1
            else exponax.stepper.NavierStokesVorticity(*shape, diffusivity=0.005, order=order)
        )
        # This one stays among the spectra between its steps.
        return jax.vmap(exponax.RepeatedStepper(stepper, steps))

    reference = np.asarray(solver(4, 800)(states[:MEASURED]))
    fewest, evaluations = 32, np.inf
    for order in [4, 3, 2]:
        for steps in counts(fewest):
            if order * steps > SLACK * evaluations:
                break
            solve = solver(order, steps)
            is_near = is_within(np.asarray(solve(states[:MEASURED])), reference, error)
            # Steps that do for the measured runs may be unstable in another.
            if is_near and np.isfinite(solve(states)).all():
                print(f"{name}: order {order} needs {steps} steps", file=sys.stderr)
                fewest, evaluations = steps, order * steps
                whole = jax.jit(jax.grad(lambda y, f=solve: jnp.sum(f(y) ** 2)) if grad else solve)
                yield lambda f=whole: f(states).block_until_ready()  # type: ignore[misc]
                break


def py_pde_calls(name: str, u: Array, error: float) -> Iterator[Callable[[], object]]:
    import pde

    _, length, span, *_ = PROBLEMS[name]
    grid = pde.CartesianGrid([[0, length]] * 2, u.shape[1])
    equation = pde.AllenCahnPDE(0.01, bc={"derivative": 0})
    # Euler's method is stable up to this step.
    limit = (length / u.shape[1]) ** 2 / (4 * 0.01)

    def solver(kind: str, step: float, **options: object) -> Callable[[Array], Array]:
        method = pde.solvers.base.SolverBase.from_name(kind, equation, backend="numba", **options)
        stepper = method.make_stepper(pde.ScalarField(grid, u[0]), step)

        def solve(states: Array) -> Array:
            fields = [pde.ScalarField(grid, state.copy()) for state in states]
            for field in fields:
                stepper(field, 0.0, span)
            return np.array([field.data for field in fields])

        return solve

    reference = solver("runge-kutta", span / np.ceil(span / limit))(u[:MEASURED])
    for kind, share in [("euler", 1), ("adams-bashforth", 2), ("runge-kutta", 0.73)]:
        for steps in list(counts(int(1.01 * share * span / limit) + 1))[:16:3]:
            solve = solver(kind, span / steps)
            if is_within(solve(u[:MEASURED]), reference, error):
                print(f"{name}: {kind} needs {steps} steps", file=sys.stderr)
                yield lambda f=solve: f(u)  # type: ignore[misc]
                break


def time_case(program: str, case: str) -> None:
    family, sizes = split(case)
    name = family.removeprefix("solve-").removeprefix("grad-")
    runs, points = [*sizes, *PROBLEMS[name][5 + len(sizes) :]][:2]
    command = [program, "bench", case.replace("-grad", ""), "--seconds", "0.01", "--json"]
    ours = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    u, error = starts(name, int(runs), int(points)), ours["cases"][0]["relative_error"]
    if name == "bounded":
        report(case, "py-pde", f"{version('py-pde')} with numba", py_pde_calls(name, u, error))
    else:
        device = f"{exponax.__version__} on {jax.devices()[0].device_kind}"
        report(case, "exponax", device, exponax_calls(name, u, error, "-grad" in case))


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        time_case(sys.argv[1], argument)
