"""Runs the corpus, the sharding sweep and the execution benchmarks on JAX's accelerator, in ten minutes."""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from benchmarks.families import ROOT

_PYTEST = ["pytest", "--quiet", "--numprocesses=auto", "--maxprocesses=8"]
PARTS = {
    "the corpus": (60, [*_PYTEST, "tests/test_corpus.py", "-k", "gives_tvms_answers and compile"]),
    "the sharding sweep": (75, [*_PYTEST, "tests/sharding/test_default_platform.py"]),
    "edge values": (75, [*_PYTEST, "tests/ops/test_edge_values.py", "-k", "not random_chains"]),
    "plans against calls": (60, ["benchmarks", "predictions"]),
    "decoding": (150, ["benchmarks", "decoding"]),
    "execution": (150, ["benchmarks", "execution"]),
}
"""Each part's share of the time in seconds, and the module that runs it with its arguments."""
ENVIRONMENT = {
    "JAX_PLATFORMS": "",  # the tests keep to the CPU unless this is set
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or else the first process takes most of the device's memory
    "WORKBENCH_SWEEP": "full",
} | dict(os.environ)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="go on if JAX finds only the CPU")
    options = parser.parse_args()
    ask = "import jax; print(jax.default_backend(), *(x.device_kind for x in jax.devices()), sep=', ')"
    found = subprocess.check_output([sys.executable, "-c", ask], env=ENVIRONMENT, text=True).strip()
    if found.startswith("cpu") and not options.rehearse:
        parser.error('JAX finds no accelerator. Install its build for yours, such as "jax[cuda13]".')

    outcomes, deadline = {}, time.monotonic()
    for name, (share, command) in PARTS.items():
        deadline += share  # so what one part leaves goes to the next
        outcomes[name] = _outcome(command, deadline - time.monotonic())
    print(f"\nOn {found}:", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n  ")
    sys.exit(any(not outcome.startswith("passed") for outcome in outcomes.values()))


def _outcome(command: list[str], seconds: float) -> str:
    start, process = (
        time.monotonic(),
        psutil.Popen([sys.executable, "-m", *command], cwd=ROOT, env=ENVIRONMENT),
    )
    try:
        status = process.wait(seconds)
    except psutil.TimeoutExpired:
        for each in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        return f"stopped unfinished after {seconds:.0f} s"
    return f"{'failed' if status else 'passed'} in {time.monotonic() - start:.0f} s"


if __name__ == "__main__":
    main()
