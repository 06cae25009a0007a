"""Each command's time and peak memory at a usual size, at ten times the samples, and at ten times
the grid points.

The trajectories are of Burgers' equation on a ring. More points make the ring longer and not finer,
so that the steps which an explicit solver needs stay the same.

Usage: scaling.py PROGRAM
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# Trajectories or pairs to learn from and to test on, points on a line, and the side of a square.
SIZES = {
    "Usual": {"many": 100, "few": 2, "line": 128, "side": 20},
    "10 x samples": {"many": 1000, "few": 20, "line": 128, "side": 20},
    "10 x points": {"many": 100, "few": 2, "line": 1280, "side": 63},
}
GUIDED = "--equation law.toml --steps 10"
COMMANDS = [
    "simulate true.toml --from many.npz -o history.npz",
    "simulate true.toml --from few.npz -o test.npz",
    "observe history.npz --fraction 0.1 -o seen.npz",
    "observe test.npz --fraction 0.1 -o observed.npz",
    "convert history.npz -o history.nc",
    "discover history.npz -o law.toml",
    "score history.nc history.npz",
    "plot history.nc --truth history.npz -o picture.png",
    "train history.npz --preset small --steps 100 -o prior",
    f"impute observed.npz --prior prior {GUIDED} --no-refine -o drawn.npz",
    f"impute observed.npz --prior prior {GUIDED} -o refined.npz",
    f"tune prior --validation test.npz --fraction 0.1 {GUIDED} --trials 3",
    "reconstruct observed.npz --history history.npz --minutes 0.5 -o field.npz",
    "generate darcy --samples {many} --grid {side} -o pairs.npz",
    "surrogate train pairs.npz --preset xs --steps 30 -o surrogate",
    "surrogate predict surrogate pairs.npz -o predicted.npz",
]
LONG_RUN = "train history.npz --preset small --steps 1000 -o prior"


def prepare(scratch: str, sizes: dict[str, int]) -> str:
    """A folder with the equation and the first frames."""
    folder, random = tempfile.mkdtemp(dir=scratch), np.random.default_rng(0)
    law = 'boundary = "periodic"\naccuracy = 2\n[equations]\nu = "-u*u_x + 0.01*u_xx"\n'
    Path(folder, "true.toml").write_text(law, encoding="utf-8")
    t, x = np.linspace(0, 1, 16), np.arange(sizes["line"]) / 128
    for name in ["many", "few"]:
        noise = np.fft.rfft(random.normal(size=(sizes[name], 1, len(x))))
        u = np.fft.irfft(noise * (np.fft.rfftfreq(len(x), x[1]) <= 3))
        np.savez(Path(folder, name), t=t, x=x, u=np.repeat(0.3 * u / u.std(), len(t), axis=1))
    return folder


def measure(program: Path, line: str, folder: str) -> str:
    began = time.perf_counter()
    command = [str(program), *line.split(), "--seed", "0"]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        return "failed"
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss >> 10} MiB"


def main(program: Path) -> None:
    print(f"| Command | {' | '.join(SIZES)} |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folders = [prepare(scratch, sizes) for sizes in SIZES.values()]
        for command in COMMANDS:
            lines = [command.format(**sizes) for sizes in SIZES.values()]
            cells = map(measure, [program] * len(lines), lines, folders)
            print(f"| `{command}` | {' | '.join(cells)} |", flush=True)
        print(f"| `{LONG_RUN}` | {measure(program, LONG_RUN, folders[0])} | | |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
