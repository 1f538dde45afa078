"""The time that a plan predicts for one device of this machine, beside the time that the call takes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import jax
import numpy as np

import workbench as wb
from benchmarks.measuring import Row, side_by_side
from tests.sharding.decoders import Decoder

SMALL = Decoder(layers=4, width=768, heads=12, hidden=2048, style="llama")
LARGE = Decoder(layers=4, width=4096, heads=32, kv_heads=8, hidden=14336, style="llama", dtype="bfloat16")
"""Four layers of Llama 3 8B. An accelerator would spend the small model's time in launching kernels."""


def rows() -> Iterator[Row]:
    hardware = wb.Hardware.measured()
    model, tokens = (SMALL, 512) if jax.default_backend() == "cpu" else (LARGE, 4096)
    for batch, length in (1, tokens), (8, tokens // 8), (8, 1):
        module = replace(model, batch=batch, length=length).module()
        main = wb.compile(module, results="jax")["main"]
        placed = main.place(**{param.name: _drawn(param) for param in module["main"].params})
        main(**placed)
        [taken] = side_by_side(partial(main, **placed), rounds=7)
        work = f"Plan of 4 {model.dtype} layers of width {model.width:,}, {batch} x {length:,} tokens"
        peer = f"the call, on {jax.devices()[0].device_kind}"
        yield Row(work, peer, wb.plan(module, hardware).seconds, taken)


def _drawn(param: wb.Var) -> np.ndarray:
    values = np.random.default_rng(0).standard_normal(param.struct_info.dims, "float32") / 50
    return values.astype(param.struct_info.dtype)
