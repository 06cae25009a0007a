"""Runs `selftest`, `bench` and the peers one after another, and writes their tables."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
PARTS = ["selftest", "bench", "burn", "diffrax", "default", "strict", "compiled", "sampling"]
LIMIT_SECONDS = 900
SYSTEMS = ["burgers", "shallow-water", "navier-stokes"]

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
    *["conv3d-2x32x10x20x36", "conv3d-1x80x6x24x24"],
]
CPU_STEPS = ["small", "dit-s-16x64", "paper-line-24", "paper-plane-1"]
GPU_PRODUCTS = [*PRODUCTS, "matmul-4096x4096x4096", "conv3d-backward-8x64x16x64x64"]
GPU_DIRECTIONS = [
    f"{family}{way}-{size}"
    for family, size in [("conv2d", "96x128x64x64"), ("conv3d", "8x64x16x64x64")]
    for way in ["", "-input-gradient", "-weight-gradient"]
]
GPU_STEPS = ["paper-line-24", "paper-plane-24", "dit-b-32x256"]


def commands(program: str, burn: str | None) -> dict[str, list[str]]:
    """The command of each part that applies to this machine."""
    devices = subprocess.run([program, "devices", "--json"], capture_output=True, check=True)
    adapter = json.loads(devices.stdout)["adapters"][0]
    is_cpu = adapter["is_cpu"]
    products = CPU_PRODUCTS if is_cpu else GPU_PRODUCTS
    steps = [f"train-step-{name}" for name in (CPU_STEPS if is_cpu else GPU_STEPS)]
    attention = "attention-backward-" + ("8x8x128x32" if is_cpu else "32x12x256x64")
    dense = [*products, attention, *steps]
    solves = [f"lookahead-grad-{system}" + ("" if is_cpu else "-100") for system in SYSTEMS]
    ours = [*dense, *solves] + ([] if is_cpu else GPU_DIRECTIONS)
    if adapter["matrix_units"] and not is_cpu:
        ours += [f"{name}/mixed" for name in dense]

    def script(name: str, *arguments: str) -> list[str]:
        return [sys.executable, str(HERE / name), *arguments]

    parts = {
        "selftest": [program, "selftest", "--json"],
        "bench": [program, "bench", *ours, "--json", "--seconds", "1" if is_cpu else "0.3"],
        "diffrax": script("diffrax_cases.py", program, *solves),
        "default": script("torch_cases.py", "default", *dense),
        "compiled": script("torch_cases.py", "compiled", *steps),
    }
    if burn:
        parts["burn"] = [burn, *products]
    if not is_cpu:
        parts["strict"] = script("torch_cases.py", "strict", *dense)
        parts["sampling"] = script("sampling.py", program, *SYSTEMS)
    return parts


def run(part: str, command: list[str], problems: list[str]) -> list[Any]:
    """The JSON lines that `command` printed before it ended or was stopped."""
    print(f"running {part}", file=sys.stderr, flush=True)
    try:
        done = subprocess.run(command, capture_output=True, timeout=LIMIT_SECONDS)
        output = done.stdout
        if done.returncode != 0:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            problems.append(f"{part} failed: {last_line}")
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
        problems.append(f"{part} was stopped after {LIMIT_SECONDS} s")
    return [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]


def table(header: list[str], rows: list[list[str]]) -> list[str]:
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return ["", *(f"| {' | '.join(row)} |" for row in [header, rule, *rows])] if rows else []


def timings(cases: list[Any], peers: list[Any]) -> list[str]:
    names = list(dict.fromkeys(peer["peer"] for peer in peers))
    seconds = {(peer["peer"], peer["name"]): peer["seconds"] for peer in peers}

    def row(case: Any) -> list[str]:
        times = [seconds.get((name, case["name"].partition("/")[0])) for name in names]
        return [
            f"`{case['name']}`",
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("report", type=Path)
    parser.add_argument("--burn", help="the program that benches/peers/burn builds")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    arguments = parser.parse_args()

    began = time.monotonic()
    problems: list[str] = []
    known = commands(str(arguments.program.resolve()), arguments.burn)
    found = {part: run(part, known[part], problems) for part in arguments.only if part in known}
    checks, benches, draws = (found.pop(part, []) for part in ["selftest", "bench", "sampling"])
    peers = [peer for results in found.values() for peer in results]

    lines = [f"- Host: {platform.system()} {platform.machine()}, {os.cpu_count()} cores"]
    for bench in benches:
        ceilings = ", ".join(f"{name} {value:.0f}" for name, value in bench["ceilings"].items())
        lines += [f"- Adapter: {bench['adapter']}", f"- Ceilings: {ceilings}"]
    lines += dict.fromkeys(f"- {peer['peer']}: {peer['device']}" for peer in peers)
    for check in checks:
        lines.append(f"- selftest: {check['passed']} passed, {len(check['failed'])} failed")
        problems += [f"{name}: {cause}" for name, cause in check["failed"]]
    lines += [f"- Problem: {problem}" for problem in problems]
    lines.append(f"- Taken in {time.monotonic() - began:.0f} s")
    lines += timings([case for bench in benches for case in bench["cases"]], peers)
    text = "\n".join(lines + sampling(draws)) + "\n"
    print(text, end="")
    arguments.report.write_text(text, encoding="utf-8")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
