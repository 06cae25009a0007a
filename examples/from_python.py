"""Writes a history and some readings, has Fieldwright fill in the field, and reads the result.

    pip install numpy xarray netCDF4
    python examples/from_python.py [MINUTES]

`fieldwright` must be on the PATH. The files go to fieldwright-python/.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import xarray

folder = Path("fieldwright-python")
folder.mkdir(exist_ok=True)

# Exact solutions of u_t = -0.8 u_x + 0.05 u_xx, from three random waves each.
random = np.random.default_rng(0)
t, x = np.linspace(0, 2, 16), np.linspace(0, 2 * np.pi, 64, endpoint=False)
k = np.arange(1, 4)[:, None, None]
waves = np.exp(1j * k * (x - 0.8 * t[:, None]) - 0.05 * k**2 * t[:, None])
amplitudes = random.normal(size=(101, 3)) + 1j * random.normal(size=(101, 3))
u = np.einsum("sk,ktx->stx", amplitudes, waves).real
history, truth = u[:100], u[100]

# NumPy and xarray will both do. Readings are NaN where nothing was seen.
np.savez(folder / "history.npz", t=t, x=x, u=history)
seen = np.where(random.random(truth.shape) < 0.05, truth, np.nan)
xarray.Dataset({"u": (["t", "x"], seen)}, {"t": t, "x": x}).to_netcdf(folder / "readings.nc")

minutes = sys.argv[1] if len(sys.argv) > 1 else "1"
command = "fieldwright reconstruct readings.nc --history history.npz -o field.nc --json --minutes"
done = subprocess.run([*command.split(), minutes], cwd=folder, stdout=subprocess.PIPE, check=True)
print("equation:", json.loads(done.stdout)["terms"])

with xarray.open_dataset(folder / "field.nc") as field:
    error = np.linalg.norm(field.u - truth) / np.linalg.norm(truth)
    print(f"relative error {error:.1e}, mean spread {float(field.u_std.mean()):.1e}")
