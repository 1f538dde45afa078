"""The figures of real devices, each with its source. Rates are dense peaks, and bandwidths are one way."""

import math
from typing import Any, NamedTuple

from workbench.planning.arithmetic import Tiling
from workbench.planning.network import Level, Torus

_GIB = 2**30
_NODE = 8

_A100_SHEET = "NVIDIA's A100 data sheet"
_H100_SHEET = "NVIDIA's H100 data sheet, as torch/_inductor/analysis/device_info.py quotes it"
_NCCL = "NCCL's tuning constants, as torch/_inductor/comm_analysis.py quotes them"
_SCALING_BOOK = "the JAX scaling book"
_JAX = "jax/_src/tpu_info.py"


class Figure(NamedTuple):
    value: Any
    source: str
    """It says "unchecked" of whatever was not compared with a document."""


def _gpu_tiling(multiprocessors: int) -> Tiling:
    return Tiling(multiprocessors, rows=128, columns=128, depth=32, idle_steps=2)


_A100 = {
    "compute_rate": Figure(312e12, _A100_SHEET),
    "product_rates": Figure(
        {"int8": 624e12, "float32": 19.5e12, "float64": 19.5e12},
        f"{_A100_SHEET}, as torch/_inductor/analysis/device_info.py quotes it",
    ),
    "vector_rate": Figure(78e12, _A100_SHEET),
    "vector_rates": Figure({"float32": 19.5e12, "float64": 9.7e12}, f"{_A100_SHEET}; float64 is unchecked"),
    "tiling": Figure(_gpu_tiling(108), "unchecked: 108 multiprocessors, and a usual tile of cuBLAS"),
    "memory": Figure(80 * _GIB, _A100_SHEET),
    "memory_bandwidth": Figure(2.039e12, _A100_SHEET),
    "link_bandwidth": Figure(300e9, f"{_A100_SHEET}: NVLink"),
    "link_latency": Figure(0.6e-6, _NCCL),
    "levels": Figure([Level(_NODE, 25e9, 5e-6)], f"a DGX A100's InfiniBand; the latency is from {_NCCL}"),
}
_H100 = {
    "compute_rate": Figure(989.5e12, _H100_SHEET),
    "product_rates": Figure(
        dict.fromkeys(("int8", "float8_e4m3fn", "float8_e5m2"), 1979e12)
        | {"float32": 67e12, "float64": 67e12},
        _H100_SHEET,
    ),
    "vector_rate": Figure(134e12, "unchecked: twice the rate of float32"),
    "vector_rates": Figure({"float32": 67e12, "float64": 34e12}, f"{_H100_SHEET}; float64 is unchecked"),
    "tiling": Figure(_gpu_tiling(132), "132 multiprocessors, as in JAX's GPU kernels; the tile is unchecked"),
    "memory": Figure(80 * _GIB, _H100_SHEET),
    "memory_bandwidth": Figure(3.35e12, _H100_SHEET),
    "link_bandwidth": Figure(450e9, "unchecked: NVLink's 900 GB/s for both ways"),
    "link_latency": Figure(0.6e-6, _NCCL),
    "levels": Figure([Level(_NODE, 50e9, 5e-6)], "unchecked: a DGX H100's 400 Gb/s of InfiniBand a device"),
}


def _tpu(
    gib: int, memory_bandwidth: float, rate: float, link: float, int8: float, tiling: Tiling, torus: Torus
) -> dict[str, Figure]:
    # A core has 4,096 vector ALUs, and 512 multipliers of two operations for each column of a tile.
    vector_rate = rate * 4096 / (2 * 512 * tiling.columns)
    in_doubt = "; int8 is unchecked" * (int8 == rate)
    return {
        "compute_rate": Figure(rate, f"{_SCALING_BOOK}, and {_JAX}"),
        "product_rates": Figure(
            {"int8": int8, "float32": rate / 6},
            f"{_JAX}; six passes for float32, from jax.lax.Precision{in_doubt}",
        ),
        "vector_rate": Figure(vector_rate, "unchecked: an estimate from the number of lanes"),
        "tiling": Figure(tiling, f"{_JAX}: the number and the size of the matrix units"),
        "memory": Figure(gib * _GIB, f"{_SCALING_BOOK}, and {_JAX}"),
        "memory_bandwidth": Figure(memory_bandwidth, _SCALING_BOOK),
        "link_bandwidth": Figure(link, _SCALING_BOOK),
        "link_latency": Figure(1e-6, "unchecked"),
        "torus": Figure(torus, "unchecked: the pod's shape, and which slices wrap around"),
        "levels": Figure([Level(math.prod(torus.pod), 6.25e9, 1e-5)], "unchecked: the network between pods"),
    }


def _systolic(units: int, side: int) -> Tiling:
    return Tiling(units, rows=8, columns=side, depth=side)


DATASHEETS: dict[str, dict[str, Figure]] = {
    "a100-40gb": _A100
    | {"memory": Figure(40 * _GIB, "its name"), "memory_bandwidth": Figure(1.555e12, "unchecked")},
    "a100-80gb": _A100,
    "h100": _H100,
    "h200": {name: Figure(each.value, "unchecked: taken to be the H100's") for name, each in _H100.items()}
    | {"memory": Figure(140 * _GIB, "unchecked"), "memory_bandwidth": Figure(4.8e12, "unchecked")},
    "tpu-v4": _tpu(32, 1.2e12, 2.75e14, 4.5e10, 2.75e14, _systolic(8, 128), Torus((16, 16, 16), 4)),
    "tpu-v5e": _tpu(16, 8.1e11, 1.97e14, 4.5e10, 3.94e14, _systolic(4, 128), Torus((16, 16), 16)),
    "tpu-v5p": _tpu(96, 2.8e12, 4.59e14, 9e10, 9.18e14, _systolic(8, 128), Torus((16, 20, 28), 4)),
    "tpu-v6e": _tpu(32, 1.6e12, 9.2e14, 9e10, 1.84e15, _systolic(2, 256), Torus((16, 16), 16)),
}
ALIASES = {
    "a100": "a100-80gb",
    "h100-80gb": "h100",
    "h200-141gb": "h200",
    **{name.removeprefix("tpu-"): name for name in DATASHEETS if name.startswith("tpu-")},
}
