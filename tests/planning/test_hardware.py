"""Real devices: their rates, their tiles, and the links that device ids decide."""

import math

import pytest

import workbench as wb
from workbench.ir import TensorStructInfo
from workbench.planning.arithmetic import arithmetic_of
from workbench.planning.datasheets import DATASHEETS
from workbench.planning.hardware import (
    COMPUTE,
    Efficiency,
    call_seconds,
    collective_seconds,
    collective_transfer,
    send_transfer,
)

GB = 10**9


def at_peak(name, **options):
    hardware = wb.Hardware.named(name, **options)
    levels = [level._replace(latency=0) for level in hardware.levels]
    return hardware.replace(efficiency=Efficiency(), link_latency=0, levels=levels)


def mesh(*shape, first=0):
    return wb.DeviceMesh(shape, range(first, first + math.prod(shape)))


def product_rate(hardware, m, n, k, dtype="bfloat16"):
    left, right, result = (TensorStructInfo(shape, dtype) for shape in ((m, k), (k, n), (m, n)))
    arithmetic = arithmetic_of(2 * m * n * k, [left, right], [result])
    return 2 * m * n * k / call_seconds(hardware, 2 * m * n * k, 0, arithmetic)


@pytest.mark.parametrize("name", DATASHEETS)
def test_every_figure_has_a_source_and_a_large_product_nears_the_peak(name):
    hardware = wb.Hardware.named(name.upper().replace("-", " "))
    assert hardware == wb.Hardware.named(name) and hash(hardware) == hash(wb.Hardware.named(name))
    assert {"compute_rate", "memory", "memory_bandwidth", "link_bandwidth"} <= hardware.sources.keys()
    assert "memory" not in hardware.replace(memory=1).sources
    assert product_rate(at_peak(name), *[16384] * 3) == pytest.approx(hardware.compute_rate, rel=0.03)


def test_products_have_a_rate_for_each_dtype():
    rates = [product_rate(at_peak("a100-80gb"), *[16384] * 3, x) for x in ("int8", "float16", "float32")]
    assert rates == pytest.approx([624e12, 312e12, 19.5e12], rel=0.02)
    assert product_rate(wb.Hardware(), 3, 5, 70, "float64") == pytest.approx(1e14)


@pytest.mark.parametrize(
    ("shapes", "operations", "expected"),
    [
        (((4, 96, 64), (64, 32), (4, 96, 32)), 2 * 384 * 64 * 32, (1, 384, 32, 64)),
        (((6, 96, 64), (6, 64, 32), (6, 96, 32)), 2 * 6 * 96 * 64 * 32, (6, 96, 32, 64)),
        (((96, 64), (64,), (96,)), 2 * 96 * 64, (1, 96, 1, 64)),
        (((96, 64), (64,), (96, 64)), 8 * 96 * 64, None),  # a norm
        (((96, 64), (96, 64), ()), 96 * 64, None),  # a loss
    ],
)
def test_a_product_is_recognised_from_its_counts(shapes, operations, expected):
    *operands, result = (TensorStructInfo(shape, "float16") for shape in shapes)
    assert arithmetic_of(operations, operands, [result]) == ("float16", expected)


def test_small_thin_and_ragged_products_are_slower():
    gpu, tpu = at_peak("a100-80gb"), at_peak("tpu-v5e")
    one_wave = product_rate(gpu, 128 * 9, 128 * 12, 8192)  # a tile for each of 108 multiprocessors
    assert product_rate(gpu, 128 * 10, 128 * 12, 8192) == pytest.approx(one_wave * 120 / 216)
    assert product_rate(gpu, 8192, 8192, 64) < 0.6 * one_wave
    assert product_rate(tpu, 8192, 8192, 64) == pytest.approx(1.97e14 / 2)
    assert product_rate(wb.Hardware.named("a100-80gb"), 256, 256, 256) < 0.05 * one_wave


def test_device_ids_decide_the_link():
    def all_reduce(devices, axes):
        return collective_seconds(at_peak("a100-80gb"), "all_reduce", GB, devices, axes)

    assert all_reduce(mesh(8, 8), [1]) == pytest.approx(2 * 7 / 8 / 300)
    assert all_reduce(mesh(8, 8), [0]) == pytest.approx(2 * 7 / 8 / 25)
    transposed = wb.DeviceMesh((8, 8), [8 * (at % 8) + at // 8 for at in range(64)])
    assert all_reduce(transposed, [0]) == all_reduce(mesh(8, 8), [1])
    # All eight devices of a node send out of it at once.
    assert all_reduce(mesh(8, 8), [0, 1]) == pytest.approx(2 * 63 / 64 / (8 * 25))
    # Two pairs first reduce within their nodes, and then exchange halves.
    assert all_reduce(mesh(4, first=6), [0]) == pytest.approx(1 / 300 + 0.5 / 25)
    # Of four groups of six, two straddle nodes, and the others wait for them.
    assert all_reduce(mesh(4, 6), [1]) == pytest.approx(2 * (3 / 4 / 300 + 1 / 2 / (2 * 25)))


def test_an_all_to_all_gains_nothing_from_levels():
    assert collective_seconds(at_peak("h100"), "all_to_all", GB, mesh(32), [0]) == pytest.approx(24 / 32 / 50)


def test_a_send_takes_the_slowest_link_that_it_crosses():
    times = [send_transfer(at_peak("a100"), GB, mesh(4), mesh(4, first=x)).seconds for x in (0, 4, 6)]
    assert times == pytest.approx([0, 1 / 300, 1 / 25])


def test_devices_that_hold_the_same_copy_each_send_a_part_to_another_node():
    def seconds(first, replicated_along):
        return send_transfer(at_peak("a100"), GB, mesh(4), mesh(4, first=first), replicated_along).seconds

    assert seconds(8, [0]) == pytest.approx(1 / 4 / 25 + 3 / 4 / 300)
    assert seconds(8, []) == pytest.approx(1 / 25) and seconds(4, [0]) == pytest.approx(1 / 300)


def test_a_device_may_wait_for_what_leaves_its_node():
    waiting = at_peak("a100").replace(overlap_between_nodes=False)
    transfers = [collective_transfer(waiting, "all_reduce", GB, mesh(2, 8), [axis]) for axis in (0, 1)]
    assert [COMPUTE in each.links for each in transfers] == [True, False]
    assert COMPUTE not in collective_transfer(at_peak("a100"), "all_reduce", GB, mesh(2, 8), [0]).links


def test_a_torus_sends_both_ways_along_each_axis_that_wraps():
    def all_gather(hardware, devices, axes):
        count = devices.count_along(axes)
        return collective_seconds(hardware, "all_gather", GB, devices, axes) / (count - 1)

    cube = at_peak("tpu-v5p")
    assert all_gather(cube, mesh(4, 4, 4), [0]) == pytest.approx(1 / (2 * 90))
    assert all_gather(cube, mesh(4, 4, 4), [0, 1]) == pytest.approx(1 / (4 * 90))
    assert all_gather(cube, mesh(64), [0]) == pytest.approx(1 / (6 * 90))
    assert all_gather(at_peak("tpu-v5e"), mesh(4, 4), [1]) == pytest.approx(1 / 45)
    assert all_gather(at_peak("tpu-v5e", topology=(1, 16)), mesh(4, 4), [0]) == pytest.approx(4 / (2 * 45))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wb.Hardware.named("b200"), "no hardware named 'b200'; there are a100-40gb"),
        (lambda: wb.Hardware.named("h100", topology=(2, 2)), "nodes of eight"),
        (lambda: wb.Hardware.named("tpu-v4", topology=(2, 2)), r"pod of shape \(16, 16, 16\)"),
        (lambda: wb.Hardware.named("h100").replace(link_bandwidth=[1, 2]), "device ids decide"),
        (lambda: wb.Hardware().replace(flops=1), "no `flops`"),
        (lambda: wb.Hardware(product_rates={"fp8": 1}), "product_rates"),
        (lambda: wb.Hardware(levels=[8]), "a list of"),
        (lambda: wb.Hardware(levels=[(8, 1, 0), (12, 1, 0)]), "unlike 12"),
        (lambda: wb.Hardware(torus=(4, 4)), "must be a Torus"),
        (lambda: Efficiency(link=80), "`link` is a share"),
    ],
)
def test_what_is_no_hardware_is_refused(make, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        make()
