"""The planned peak of memory against what XLA needs for the program that runs."""

import pytest
from planning.typed_modules import module_of

import workbench as wb
from workbench.runtime import partition
from workbench.script import relax as R
from workbench.transform import AnnotateSharding, LowerDistIR

LINE = wb.DeviceMesh((4,), range(4))
WIDTH = 1024


def stack(layers):
    def body(x, *weights):
        for weight in weights:
            x = R.nn.relu(x @ weight)
        return x

    weights = {f"w{layer}": (WIDTH, WIDTH, "float32") for layer in range(layers)}
    return module_of(body, x=(64, WIDTH, "float32"), **weights)


def test_fully_sharded_weights_are_not_all_gathered_at_once():
    plan = wb.plan(LowerDistIR()(AnnotateSharding(LINE, {"x": "S[0]", "w*": "S[0]"})(stack(8))))
    assert [each.kind for each in plan.collectives] == ["all_gather"] * 8
    assert plan.compiled().programs[0].temporary_bytes < 3 * 4 * WIDTH**2


def test_weights_stay_in_memory_while_other_programs_run(monkeypatch):
    monkeypatch.setattr(partition, "MAX_SEGMENT_BINDINGS", 4)
    plan = wb.plan(stack(6))
    compiled = plan.compiled()
    assert len(compiled.programs) == 3 and not compiled.peak_gaps
    assert compiled.peak_bytes == pytest.approx(plan.peak_bytes, rel=0.03)


def attending(query, cache, new):
    """With the heads before the positions, as PyTorch has them."""
    cache = R.emit(R.slice_scatter(cache, new, 7, 8, 1, 2))
    keys = R.emit(R.permute_dims(cache, [0, 2, 1, 3]))
    return R.tuple(R.nn.attention(query, keys, keys), cache)


@pytest.mark.parametrize("placement", [None, "S[1]"])
def test_xla_does_not_copy_a_donated_cache_to_write_it_or_to_attend(placement):
    shapes = {"query": (1, 1, 4, 64), "cache": (1, 4, 2**16, 64), "new": (1, 4, 1, 64)}
    module = module_of(attending, **{name: (*shape, "float32") for name, shape in shapes.items()})
    module = LowerDistIR()(AnnotateSharding(LINE, {"cache": placement})(module)) if placement else module
    cache, plan = 2**26 // (4 if placement else 1), wb.plan(module, donate="cache")
    assert cache < plan.peak_bytes < 1.2 * cache and cache < plan.compiled().peak_bytes < 1.2 * cache


def test_a_gap_is_explained():
    module = AnnotateSharding(LINE, {"x": "S[0]"})(module_of(R.exp, x=(1001, WIDTH, "float32")))
    compiled = wb.plan(LowerDistIR()(module)).compiled()
    assert compiled.peak_bytes > 3 * compiled.plan.peak_bytes
    assert "do not split evenly" in compiled.peak_gaps[0] and compiled.peak_gaps[0] in repr(compiled)
