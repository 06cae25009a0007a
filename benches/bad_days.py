"""Measures the figures of docs/long-runs.md on Linux, through the program.

    bad_days.py PROGRAM FOLDER [formats|refusals|kills|large]...

It needs the packages of benches/peers/requirements.txt, and `large` needs 20 GB in FOLDER.
"""

import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

FIXTURES = Path(__file__).resolve().parents[1] / "tests/fixtures"
PROGRAM = str(Path(sys.argv[1]).resolve())


@dataclass
class Run:
    status: int
    out: str
    errors: str
    seconds: float
    # The peaks of anonymous and of all resident memory.
    anonymous_mib: int
    resident_mib: int


def watch(line: str, kill_after: float = float("inf")) -> Run:
    began, peaks = time.monotonic(), {"RssAnon:": 0, "VmHWM:": 0}
    with open("out", "w") as out, open("errors", "w") as errors:
        child = subprocess.Popen([PROGRAM, *line.split(), "--json"], stdout=out, stderr=errors)
        while child.poll() is None:
            for row in Path(f"/proc/{child.pid}/status").read_text().splitlines():
                if (key := row.split()[0]) in peaks:
                    peaks[key] = max(peaks[key], int(row.split()[1]) >> 10)
            if time.monotonic() - began > kill_after:
                child.kill()
            time.sleep(0.002 if time.monotonic() - began < 2 else 0.05)
    texts = Path("out").read_text(), Path("errors").read_text()
    return Run(child.returncode, *texts, time.monotonic() - began, *peaks.values())


def run(line: str) -> Run:
    done = watch(line)
    assert done.status == 0, f"{line}: {done.errors}"
    return done


def weights(path: str) -> bytes:
    whole = Path(path).read_bytes()
    return whole[8 + int.from_bytes(whole[:8], "little") :]


def prepare() -> None:
    """Burgers data that every format holds exactly, readings of it, and a prior."""
    run("generate burgers --samples 62 --grid 129 --seed 1 -o burgers.npz")
    data = np.load("burgers.npz")
    t, x, u = np.arange(16) / 16, data["x"], np.round(data["u"] * 1024) / 1024
    np.savez("history.npz", t=t, x=x, u=u[:60])
    np.savez("truth.npz", t=t, x=x, u=u[60:])
    run("observe truth.npz --fraction 0.1 -o observed.csv")
    run("train history.npz --steps 20 -o prior.safetensors")


def formats() -> None:
    Path("line").mkdir(exist_ok=True)
    subprocess.run(
        [sys.executable, FIXTURES / "make_layouts.py", "history.npz", "line"], check=True
    )
    names = {"pdebench.hdf5": "tensor", "groups.h5": "data"}
    outcomes = set()
    for path in sorted(Path("line").iterdir()):
        data = f"{path} --field u={names.get(path.name, 'u')}"
        run(f"discover {data} -o law.toml")
        run(f"train {data} --steps 20 -o own.safetensors")
        run("impute observed.csv --prior own.safetensors --equation law.toml -o own.npz")
        result = np.load("own.npz")
        u = result["u"][:, np.argsort(result["t"])][:, :, np.argsort(result["x"])]
        outcomes.add((Path("law.toml").read_text(), u.tobytes()))
        print(f"{path.name}: {len(outcomes)} different outcomes so far", flush=True)


def refusals() -> None:
    truth = dict(np.load("truth.npz"))
    np.savez("nothing.npz", **{**truth, "u": truth["u"] * np.nan})
    np.savez("coarse.npz", **{**truth, "x": truth["x"][::2], "u": truth["u"][..., ::2]})
    np.savez("other.npz", t=truth["t"], x=truth["x"], v=truth["u"])
    Path("one.csv").write_text("t,x,u\n0,1,0\n")
    Path("nothing.csv").write_text("t,x,u\n")
    for name, right in [("unknown", "tanh(u)"), ("plane", "u_yy")]:
        Path(f"{name}.toml").write_text(f'boundary = "fixed"\n[equations]\nu = "{right}"\n')
    prior = Path("prior.safetensors").read_bytes()
    Path("newer.safetensors").write_bytes(prior.replace(b'_format":"2"', b'_format":"9"'))
    Path("cut.safetensors").write_bytes(prior[:-99])

    impute, learn = "impute -o o.npz --prior", "reconstruct -o o.npz --history"
    cases = {
        f"{impute} prior.safetensors nothing.npz": "no readings at all",
        f"{impute} prior.safetensors nothing.csv": "no readings at all",
        f"{learn} history.npz nothing.npz": "no readings at all",
        f"{impute} prior.safetensors coarse.npz": "do not match",
        f"{impute} prior.safetensors other.npz": "the fields",
        f"{impute} prior.safetensors observed.csv --equation shallow-water": "the equation is for",
        f"{impute} prior.safetensors observed.csv --equation plane.toml": "derivatives in y",
        f"{learn} history.npz observed.csv --equation plane.toml": "derivatives in y",
        f"{learn} history.npz observed.csv --equation unknown.toml": "unknown term",
        "discover history.npz --terms tanh(u) -o o.toml": "unknown term",
        f"{impute} newer.safetensors observed.csv": "newer",
        f"{impute} cut.safetensors observed.csv": "cut short",
        f"{impute} {FIXTURES}/refused/torch.pt observed.csv": "PyTorch",
    }
    for name, cause in json.loads((FIXTURES / "refused/causes.json").read_text()).items():
        for command in ["train -o o", "discover -o o", "reconstruct one.csv -o o --history"]:
            cases[f"{command} {FIXTURES}/refused/{name}"] = cause
    runs = {line: watch(line) for line in cases}
    for line, done in runs.items():
        if done.status != 1 or done.errors.count("error:") != 1 or cases[line] not in done.errors:
            print(f"WRONG {line}: status {done.status}, {done.errors}")
    seconds = max(done.seconds for done in runs.values())
    memory = max(done.resident_mib for done in runs.values())
    print(f"{len(runs)} refusals, in at most {seconds:.2f} s and {memory} MiB")


def kills() -> None:
    run("generate darcy --samples 40 --grid 16 --solver-grid 31 --seed 1 -o darcy.npz")
    for train in ["train history.npz --steps 900", "surrogate train darcy.npz --steps 500"]:
        seconds, chance = run(f"{train} -o unbroken").seconds, random.Random(0)
        line, steps = f"{train} --resume -o broken", []
        for _ in range(20):
            done = watch(line, kill_after=chance.uniform(0, 0.08 * seconds))
            assert done.status == -9, done.errors
            steps += [row.split()[3] for row in done.errors.splitlines() if "resuming" in row]
        run(line)
        same = weights("broken") == weights("unbroken")
        print(f"{train}: resumed from steps {' '.join(steps)}; the same weights: {same}")


def large() -> None:
    history = np.load("history.npz")
    t, x, u = history["t"], history["x"], history["u"].astype("f4")
    whole = np.tile(u, (-(-4 * 10**9 // u.nbytes), 1, 1))

    def measure(line: str, path: str) -> None:
        done = run(line)
        size = f"{Path(path).stat().st_size / 1e9:.1f} GB"
        print(f"{line}: {size}, {done.seconds:.0f} s, {done.anonymous_mib} MiB", flush=True)

    np.savez("large.npz", t=t, x=x, u=whole)
    measure("train large.npz --steps 100 -o large.safetensors", "large.npz")
    with h5py.File("large.h5", "w") as file:
        file.update({"t": t, "x": x})
        file.create_dataset("u", data=whole, chunks=True)
    measure("train large.h5 --steps 100 -o chunked.safetensors", "large.h5")
    assert weights("large.safetensors") == weights("chunked.safetensors")
    os.remove("large.h5")
    halves = whole.reshape(2, -1, 16, len(x), 1)
    np.savez("large.npz", input=halves[0], output=halves[1])
    measure("surrogate train large.npz --steps 100 -o solver.safetensors", "large.npz")
    some = whole[: len(whole) // 48]
    np.savez(
        "large.npz",
        t=t,
        x=x,
        u=np.where(np.random.default_rng(0).random(u.shape[1:]) < 0.05, some, np.nan),
    )
    draws = "--no-refine --steps 2 --draws 1"
    measure(f"impute large.npz --prior large.safetensors {draws} -o filled.npz", "filled.npz")
    assert np.load("filled.npz")["u"].shape == some.shape


Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
os.chdir(sys.argv[2])
prepare()
for part in [formats, refusals, kills, large]:
    if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
        part()
