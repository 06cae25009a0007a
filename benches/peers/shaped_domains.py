"""Pairs on deformed meshes and on point clouds, from linear finite elements in SciPy.

    shaped_domains.py FOLDER

Each output solves -laplace(u) = 1 with u = 0 on the edge: the flow along a duct of that section.
The mesh is a wavy channel of 48 x 24 nodes. The cloud is a square with a lobed hole, on 1000
points in random order.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import Delaunay

Floats = NDArray[np.float64]
SETS = {"train": 1000, "test": 100}


def poisson(points: Floats, triangles: NDArray[np.int64], on_edge: NDArray[np.bool_]) -> Floats:
    corners = points[triangles]
    sides = np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1)
    areas = np.abs(np.linalg.det(sides[:, :2])) / 2
    stiffness = sides @ sides.transpose(0, 2, 1) / (4 * areas[:, None, None])
    rows, columns = np.repeat(triangles, 3, axis=1), np.tile(triangles, 3)
    matrix = sparse.csr_array((stiffness.ravel(), (rows.ravel(), columns.ravel())))
    load = np.bincount(triangles.ravel(), np.repeat(areas / 3, 3), len(points))
    solution = np.zeros(len(points))
    solution[~on_edge] = spsolve(matrix[~on_edge][:, ~on_edge], load[~on_edge])
    return solution


def ripple(random: np.random.Generator, angles: Floats, size: float) -> Floats:
    """A random sum of three harmonics, at most 1.84 times `size`."""
    waves = np.arange(1, 4)[:, None]
    heights, phases = random.uniform(-size, size, (3, 1)), random.uniform(0, 2 * np.pi, (3, 1))
    return (heights / waves * np.cos(waves * angles + phases)).sum(0)


def channel(random: np.random.Generator) -> dict[str, Floats]:
    x, across = np.linspace(0, 3, 48), np.linspace(-0.5, 0.5, 24)
    middle, width = ripple(random, 2 * x, 0.3), 1 + ripple(random, 2 * x, 0.35)
    nodes = np.stack(np.broadcast_arrays(x[:, None], middle[:, None] + width[:, None] * across), -1)
    number = np.arange(48 * 24).reshape(48, 24)
    a, b, c, d = number[:-1, :-1], number[1:, :-1], number[1:, 1:], number[:-1, 1:]
    triangles = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    on_edge = np.pad(np.zeros((46, 22), bool), 1, constant_values=True)
    solution = poisson(nodes.reshape(-1, 2), triangles, on_edge.ravel())
    return {"input": nodes, "output": solution.reshape(48, 24, 1)}


def plate(random: np.random.Generator) -> dict[str, Floats]:
    angles = np.linspace(-np.pi, np.pi, 64, endpoint=False)
    centre, radii = random.uniform(0.38, 0.62, 2), 0.2 + ripple(random, angles, 0.07)

    def clearance(places: Floats) -> Floats:
        dx, dy = (places - centre).T
        return np.hypot(dx, dy) - np.interp(np.arctan2(dy, dx), angles, radii, period=2 * np.pi)

    hole = centre + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], -1)
    along, zero = np.arange(30) / 30, np.zeros(30)
    rim = np.stack(
        [np.r_[along, zero + 1, 1 - along, zero], np.r_[zero, along, zero + 1, 1 - along]], -1
    )
    inner = random.uniform(0.01, 0.99, (2000, 2))
    points = np.concatenate([hole, rim, inner[clearance(inner) > 0.01]])[:1000]
    triangles = Delaunay(points).simplices
    triangles = triangles[clearance(points[triangles].mean(1)) > 0]
    solution = poisson(points, triangles, np.arange(1000) < len(hole) + len(rim))
    order = random.permutation(1000)
    return {"input": points[order], "points": points[order], "output": solution[order, None]}


def main() -> None:
    for name, make in {"mesh": channel, "cloud": plate}.items():
        for seed, (part, count) in enumerate(SETS.items()):
            random = np.random.default_rng(seed)
            pairs = [make(random) for _ in range(count)]
            arrays = {key: np.array([pair[key] for pair in pairs], "f4") for key in pairs[0]}
            np.savez(Path(sys.argv[1]) / f"{name}-{part}.npz", allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
