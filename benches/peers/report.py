"""Runs `selftest`, `bench` and the peers one after another, and writes one table.

Usage: report.py PROGRAM REPORT
"""

import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
# Each part's limit in seconds. Together they are under eight minutes.
LIMITS = {"bench": 90, "PyTorch": 60, "diffrax": 110, "selftest": 210}


def run(part: str, command: list[str], problems: list[str]) -> list[Any]:
    """The JSON lines that `command` printed before it ended or was stopped."""
    print(f"running {part}", file=sys.stderr, flush=True)
    try:
        done = subprocess.run(command, capture_output=True, timeout=LIMITS[part])
        output = done.stdout
        if done.returncode != 0:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            problems.append(f"{part} failed: {last_line}")
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
        problems.append(f"{part} was stopped after {LIMITS[part]} s")
    return [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]


def row(case: dict[str, Any], peer: dict[str, Any] | None) -> str:
    speed = f"{case['gflops']:.1f}" if "gflops" in case else ""
    cells = [f"`{case['name']}`", f"{1e3 * case['seconds']:.3f}", speed, "", "", ""]
    if peer:
        ratio = peer["seconds"] / case["seconds"]
        cells[3:] = [peer["device"], f"{1e3 * peer['seconds']:.3f}", f"{ratio:.2f}"]
    return f"| {' | '.join(cells)} |"


def main(program: str, report: Path) -> int:
    began = time.monotonic()
    problems: list[str] = []
    program = str(Path(program).resolve())
    benches = run("bench", [program, "bench", "--json"], problems)
    peers = run("PyTorch", [sys.executable, str(HERE / "torch_cases.py")], problems)
    peers += run("diffrax", [sys.executable, str(HERE / "diffrax_cases.py"), program], problems)
    checks = run("selftest", [program, "selftest", "--json"], problems)

    peer_of = {peer["name"]: peer for peer in peers}
    lines = [f"- Host: {platform.system()} {platform.machine()}, {os.cpu_count()} cores"]
    lines += [f"- Adapter: {bench['adapter']}" for bench in benches]
    for check in checks:
        lines.append(f"- selftest: {check['passed']} passed, {len(check['failed'])} failed")
        problems += [f"{name}: {cause}" for name, cause in check["failed"]]
    lines += [f"- Problem: {problem}" for problem in problems]
    lines += [
        f"- Taken in {time.monotonic() - began:.0f} s",
        "",
        "| Case | Ours, ms | GFLOP/s | Peer | Peer, ms | Peer's time over ours |",
        "|---|--:|--:|---|--:|--:|",
        *(row(case, peer_of.get(case["name"])) for bench in benches for case in bench["cases"]),
    ]
    text = "\n".join(lines) + "\n"
    print(text, end="")
    report.write_text(text, encoding="utf-8")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
