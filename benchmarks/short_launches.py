"""What a launch costs an OCCA program that makes many short ones: alone, under `okl run`, and with `--profile`.

python -m benchmarks.short_launches path/to/occa [-m CUDA]
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

_PROGRAM = Path(__file__).with_suffix(".cpp")
_OKL_RUN = [sys.executable, "-m", "okl_py", "run", "--strict"]
_COMMANDS = {"alone": [], "okl run": [*_OKL_RUN, "--"], "--profile": [*_OKL_RUN, "--profile", "--"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("occa", type=Path, help="the folder of an installed OCCA, with include/ and lib/")
    add("-m", "--mode", default="CUDA", choices=("CUDA", "HIP", "OpenCL", "Serial", "OpenMP"))
    add("--platform", type=int, default=0, help="OpenCL's platform (default: 0)")
    add("--length", type=int, help="the elements of each array (default: 500,000 on a GPU, and 10,000 on a CPU)")
    add("--steps", type=int, default=200, help="of 400 launches and 10 copies each (default: 200)")
    add("--rounds", type=int, default=2, help="how often each command is run (default: 2)")
    options = parser.parse_args()
    occa = options.occa.absolute()
    if not (occa / "include/occa.hpp").is_file():
        parser.error(f"'{options.occa}' has no include/occa.hpp")
    if min(options.steps, options.rounds) < 1:
        parser.error("--steps and --rounds must be at least 1")
    length = options.length or (10_000 if options.mode in ("Serial", "OpenMP") else 500_000)

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program")
        linking = f"-I{occa}/include", f"-L{occa}/lib", f"-Wl,-rpath,{occa}/lib", "-locca"
        _run(["c++", "-std=c++17", "-O1", "-w", str(_PROGRAM), "-o", str(program), *linking], {})
        arguments = list(map(str, (program, options.mode, options.platform, length, options.steps)))
        settings = {"OCCA_CACHE_DIR": folder, "OCCA_DIR": str(occa)}
        results: dict[str, list[subprocess.CompletedProcess[str]]] = {name: [] for name in _COMMANDS}
        for _ in range(options.rounds):
            for name, command in _COMMANDS.items():
                results[name].append(_run([*command, *arguments], settings))

    microseconds = {name: statistics.median(float(run.stdout) for run in runs) for name, runs in results.items()}
    print("| Command | Microseconds a launch | More than alone | More than `okl run` |\n| --- | --- | --- | --- |")
    for name, each in microseconds.items():
        more = f"{each - microseconds['alone']:+.2f}", f"{each / microseconds['okl run'] - 1:+.1%}"
        print(f"| {name} | {each:.2f} | {' | '.join(more)} |")
    print(f"\n{results['--profile'][-1].stderr}", end="")


def _run(command: list[str], settings: dict[str, str]) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result


if __name__ == "__main__":
    main()
