"""The machine at hand as hardware. Nothing here depends on how fast it is."""

import jax
import pytest
from planning.test_plan import contraction

import workbench as wb
from workbench.planning import measuring


def test_the_measured_machine_plans_and_its_virtual_devices_share_it(monkeypatch):
    monkeypatch.setattr(measuring, "_LONG_ENOUGH", 0)
    hardware = wb.Hardware.measured()
    assert hardware.name == f"{jax.local_device_count()} x cpu" and hardware.is_virtual
    assert {hardware.sources[name] for name in ("product_rates", "link_bandwidth")} == {"measured"}
    launch = hardware.efficiency.launch_seconds
    shared, own = (
        wb.plan(contraction(), each).steps[-1] for each in (hardware, hardware.replace(is_virtual=False))
    )
    assert shared.seconds - launch == pytest.approx(4 * (own.seconds - launch))
