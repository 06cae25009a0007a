"""Runs `selftest`, `bench` and the peers one after another, and writes their tables.

What matters most runs first, and the report is saved after every figure.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
PARTS = "selftest bench burn diffrax solvers default strict compiled sampling".split()
LIMIT_SECONDS = 900
SYSTEMS = ["burgers", "shallow-water", "navier-stokes"]
SOLVES = [
    f"solve-{way}{name}" for name in ["kuramoto-sivashinsky", "vorticity"] for way in ["", "grad-"]
]

PRODUCTS = [
    "matmul-1024x576x1024",
    "conv2d-8x64x16x128",
    "conv2d-backward-8x64x16x128",
    "conv3d-1x64x8x32x32",
]
# Two more shapes of each, on which no kernel was tuned.
CPU_PRODUCTS = [
    *PRODUCTS,
    *["matmul-700x1000x520", "matmul-4000x200x360"],
    *[f"conv2d{way}-{size}" for way in ["", "-backward"] for size in ["3x48x60x70", "16x96x20x20"]],
    *["conv3d-2x64x8x32x32", "conv3d-2x32x10x20x36"],
]
# With one sample, PyTorch takes a slow path through convolutions in three dimensions.
CPU_STEPS = ["small", "paper-line-24", "dit-s-16x64", "paper-plane-2"]
GPU_PRODUCTS = ["matmul-4096x4096x4096", *PRODUCTS, "conv3d-backward-8x64x16x64x64"]
GPU_DIRECTIONS = [
    f"{family}{way}-{size}"
    for family, size in [("conv2d", "96x128x64x64"), ("conv3d", "8x64x16x64x64")]
    for way in ["", "-input-gradient", "-weight-gradient"]
]
GPU_STEPS = ["paper-line-24", "dit-b-32x256", "paper-plane-24"]


def jobs(program: str, adapter: Any, burn: str | None) -> Iterator[tuple[str, list[str]]]:
    """Each command that applies to this machine, with the part that it belongs to."""
    is_cpu = adapter["is_cpu"]
    products = CPU_PRODUCTS if is_cpu else GPU_PRODUCTS
    steps = [f"train-step-{name}" for name in (CPU_STEPS if is_cpu else GPU_STEPS)]
    operations = [*products, "attention-backward-" + ("8x8x128x32" if is_cpu else "32x12x256x64")]
    solves = [f"lookahead-grad-{system}" + ("" if is_cpu else "-100") for system in SYSTEMS]
    usual = "/mixed" if adapter["matrix_units"] and not is_cpu else ""

    def bench(*cases: str) -> tuple[str, list[str]]:
        return "bench", [program, "bench", *cases, "--json", "--seconds", "1" if is_cpu else "0.3"]

    def script(name: str, *arguments: str) -> list[str]:
        return [sys.executable, str(HERE / name), *arguments]

    yield bench(operations[0])
    for step in steps:
        yield bench(step + usual)
        yield "default", script("torch_cases.py", "default", step)
    for variant in (
        ["Workgroup", "Mixed", "Registers"]
        if adapter["matrix_units"]
        else ["Workgroup", "Registers"]
    ):
        yield "selftest", [program, "selftest", f"({variant})", "--json"]
    yield bench(*operations[1:])
    yield "default", script("torch_cases.py", "default", *operations)
    yield bench(*solves)
    yield "diffrax", script("diffrax_cases.py", program, *solves)
    # py-pde runs on processors alone.
    for solve in [*SOLVES, *["solve-bounded"] * is_cpu]:
        yield bench(solve)
        yield "solvers", script("solver_cases.py", program, solve)
    if burn:
        yield "burn", [burn, *products]
    if usual:
        yield bench(*steps, *(name + usual for name in operations))
    if not is_cpu:
        yield bench(*GPU_DIRECTIONS)
        yield "strict", script("torch_cases.py", "strict", *operations, *steps)
        yield "sampling", script("sampling.py", program, *SYSTEMS)
    yield "compiled", script("torch_cases.py", "compiled", *steps)


def run(part: str, command: list[str], problems: list[str]) -> Iterator[Any]:
    """The JSON lines that `command` prints, as they come, until it ends or is stopped."""
    print(f"running {part}", file=sys.stderr, flush=True)
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        limit = threading.Timer(LIMIT_SECONDS, process.kill)
        limit.daemon = True
        limit.start()
        yield from (json.loads(line) for line in process.stdout or [] if line.startswith(b"{"))
        if process.wait() != 0:
            errors.seek(0)
            last_line = errors.read().strip().rpartition("\n")[2]
            late = process.returncode < 0
            problems.append(f"{part} was stopped" if late else f"{part} failed: {last_line}")
        limit.cancel()


def table(header: list[str], rows: list[list[str]]) -> list[str]:
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return ["", *(f"| {' | '.join(row)} |" for row in [header, rule, *rows])] if rows else []


def timings(cases: list[Any], peers: list[Any]) -> list[str]:
    names = list(dict.fromkeys(peer["peer"] for peer in peers))
    seconds = {(peer["peer"], peer["name"]): peer["seconds"] for peer in peers}

    def row(case: Any) -> list[str]:
        times = [seconds.get((name, case["name"].partition("/")[0])) for name in names]
        return [
            f"`{case['name']}`" + (" (fell back to f32)" if "fell_back_to_f32" in case else ""),
            f"{1e3 * case['seconds']:.2f}",
            f"{case['gflops']:.0f}" if "gflops" in case else "",
            f"{case['share_of_ceiling']:.0%}" if "share_of_ceiling" in case else "",
            *(f"{1e3 * t:.2f} ({t / case['seconds']:.2f})" if t else "" for t in times),
        ]

    header = ["Case", "ms", "GFLOP/s", "Of ceiling", *(f"{name}, ms (over ours)" for name in names)]
    return table(header, [row(case) for case in cases])


def sampling(results: list[Any]) -> list[str]:
    header = ["System", "Paper, s", "D+C+S, scaled, s", "Default, s", "Its error", "Paper's error"]
    form = "{system}|{paper_seconds}|{scaled:.0f}|{seconds:.0f}|{error:.1e}|{paper_error:.1e}"
    return table(header, [form.format(**result).split("|") for result in results])


def text_of(found: dict[str, list[Any]], problems: list[str], status: str) -> str:
    benches, checks = found["bench"], found["selftest"]
    peers = [result for results in found.values() for result in results if "peer" in result]
    lines = [f"- Host: {platform.system()} {platform.machine()}, {os.cpu_count()} cores"]
    if benches:
        names = dict.fromkeys(name for bench in benches for name in bench["ceilings"])
        best = {name: max(bench["ceilings"].get(name, 0) for bench in benches) for name in names}
        ceilings = ", ".join(f"{name} {value:.0f}" for name, value in best.items())
        lines += [f"- Adapter: {benches[0]['adapter']}", f"- Ceilings: {ceilings}"]
    lines += dict.fromkeys(f"- {peer['peer']}: {peer['device']}" for peer in peers)
    failed = [f"{name}: {cause}" for check in checks for name, cause in check["failed"]]
    if checks:
        passed = sum(check["passed"] for check in checks)
        lines.append(f"- selftest: {passed} passed, {len(failed)} failed")
    lines += [*(f"- Problem: {problem}" for problem in problems + failed), f"- {status}"]
    lines += timings([case for bench in benches for case in bench["cases"]], peers)
    return "\n".join(lines + sampling(found["sampling"])) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("report", type=Path)
    parser.add_argument("--burn", help="the program that benches/peers/burn builds")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    arguments = parser.parse_args()

    began, program = time.monotonic(), str(arguments.program.resolve())
    devices = subprocess.run([program, "devices", "--json"], capture_output=True, check=True)
    adapter = json.loads(devices.stdout)["adapters"][0]
    # A peer on wgpu gets the vectors that we chose.
    if "512 bits" in adapter["name"]:
        os.environ["LP_NATIVE_VECTOR_WIDTH"] = "512"
    found: dict[str, list[Any]] = defaultdict(list)
    problems: list[str] = []

    def save(status: str) -> str:
        text = text_of(found, problems, f"{status} after {time.monotonic() - began:.0f} s")
        arguments.report.write_text(text, encoding="utf-8")
        return text

    for part, command in jobs(program, adapter, arguments.burn):
        for result in run(part, command, problems) if part in arguments.only else []:
            found[part].append(result)
            save("Unfinished")
    print(save("Finished"), end="")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
