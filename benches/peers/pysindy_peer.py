"""PySINDy on a discovery case, with an advantage: of many thresholds, the best one counts."""

import re
import warnings
from collections.abc import Callable

import numpy as np
import pysindy as ps
from independent_systems import Arrays, Terms

THRESHOLDS = np.geomspace(1e-4, 1, 17)
TEST_FUNCTIONS = 400
# Beyond these many values its library no longer fits in a few GiB.
MOST_VALUES = 300_000


def our_name(name: str) -> str:
    """`hu_12` is `h*u_xy`."""
    factors = re.findall(r"[a-z](?:\^\d|_\d+)?", name)
    spelt = [f.replace("1", "x").replace("2", "y") if "_" in f else f for f in factors]
    return "*".join(spelt) or "1"


def fit(arrays: Arrays, truth: Terms, weak: bool, judge: Callable[[Terms, Terms], float]) -> float:
    """The least error that any threshold gives."""
    warnings.simplefilter("ignore")
    np.random.seed(0)
    space, times = [arrays[axis] for axis in "xy" if axis in arrays], arrays["t"]
    values = np.moveaxis(np.stack([arrays[name] for name in truth], axis=-1), 1, -2).astype(float)
    runs = list(values[: max(1, MOST_VALUES // values[0, ..., 0].size)])
    options = {
        "function_library": ps.PolynomialLibrary(degree=2, include_bias=False),
        "derivative_order": 4 if len(space) == 1 else 2,
        "include_bias": True,
    }
    if weak:
        grid = np.stack(np.meshgrid(*space, times, indexing="ij"), axis=-1)
        count = max(TEST_FUNCTIONS // len(runs), 20)
        # Its default half-width, a twentieth of each axis, can hold too few frames to run.
        shares = np.clip([3 / (len(axis) - 1) for axis in [*space, times]], 0.05, 0.45)
        widths = shares * [np.ptp(axis) for axis in [*space, times]]
        library = ps.WeakPDELibrary(spatiotemporal_grid=grid, K=count, H_xt=widths, **options)
    else:
        grid = np.stack(np.meshgrid(*space, indexing="ij"), axis=-1).squeeze()
        library = ps.PDELibrary(spatial_grid=grid, **options)

    seen: list[np.ndarray] = []

    class Recorder(ps.STLSQ):
        def fit(self, columns: np.ndarray, rates: np.ndarray, **_: object) -> object:
            seen.extend([np.asarray(columns), np.asarray(rates)])
            return super().fit(columns, rates)

    model = ps.SINDy(optimizer=Recorder(), feature_library=library)
    model.fit(runs, t=times[1] - times[0], feature_names=list(truth))
    names = [our_name(name) for name in model.get_feature_names()]
    # The same least squares with few rows, so that trying many thresholds costs nothing.
    scales = [np.linalg.norm(part, axis=0) for part in seen]
    scaled = np.hstack([part / scale for part, scale in zip(seen, scales, strict=True)])
    triangle = np.asarray(np.linalg.qr(scaled, "r"))

    def error(threshold: float) -> float:
        optimizer = ps.STLSQ(threshold=threshold, alpha=1e-12)
        optimizer.fit(triangle[:, : len(names)], triangle[:, len(names) :])
        rows = optimizer.coef_ * scales[1][:, None] / scales[0]
        found = [{n: c for n, c in zip(names, row, strict=True) if c} for row in rows]
        return judge(dict(zip(truth, found, strict=True)), truth)

    return min(error(threshold) for threshold in THRESHOLDS)
