"""Times the guidance paper's sampling and our default, beside that paper's Table 2. Needs a GPU.

Usage: sampling.py PROGRAM SYSTEM...

Both priors train only briefly. The paper's sampling is timed on a quarter of its test set at two
numbers of steps, and scaled to the whole. The default runs on the whole set.
"""

import json
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple


class Setting(NamedTuple):
    history: int
    test: int
    steps: int
    # The seconds and the error of the paper's D+C+S.
    seconds: int
    error: float
    training_steps: int
    timed_steps: tuple[int, int]


SETTINGS = {
    "burgers": Setting(1000, 500, 1000, 554, 1.1e-2, 600, (20, 120)),
    "shallow-water": Setting(200, 100, 200, 1444, 2.0e-2, 80, (4, 14)),
    "navier-stokes": Setting(200, 100, 200, 870, 6.5e-3, 80, (4, 14)),
}
SHARE = 4
TRAINING_MINUTES = 0.2


def measure(program: str, system: str, folder: str) -> dict[str, Any]:
    def run(arguments: str) -> tuple[float, Any]:
        began = time.perf_counter()
        command = [program, *arguments.split(), "--json"]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True)
        return time.perf_counter() - began, json.loads(done.stdout)

    paper = SETTINGS[system]
    run(f"generate {system} --samples {paper.history} --seed 1 -o history.npz")
    run(f"generate {system} --samples {paper.test} --seed 3 -o test.npz")
    run("observe test.npz --fraction 0.05 -o observed.npz")
    run(f"discover history.npz --select sample=0:{paper.history // 10} -o law.toml")
    impute = "impute observed.npz --equation law.toml -o result.npz"

    run(f"train history.npz --preset paper --steps {paper.training_steps} -o paper.safetensors")
    part = f"{impute} --prior paper.safetensors --no-refine --draws 1"
    part += f" --select sample=0:{paper.test // SHARE}"
    few, many = paper.timed_steps
    # The first run compiles and chooses its kernels.
    _, short, long = (run(f"{part} --steps {steps}")[0] for steps in (2, few, many))
    scaled = SHARE * (short + (long - short) * (paper.steps - few) / (many - few))

    run(f"train history.npz --minutes {TRAINING_MINUTES} -o prior.safetensors")
    seconds, _ = run(f"{impute} --prior prior.safetensors")
    error = run("score result.npz test.npz")[1]["relative_l2"]
    published = {"paper_seconds": paper.seconds, "paper_error": paper.error}
    return {"system": system, "scaled": scaled, "seconds": seconds, "error": error} | published


if __name__ == "__main__":
    for name in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(measure(sys.argv[1], name, scratch)), flush=True)
