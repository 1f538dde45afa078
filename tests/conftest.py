import os

# JAX must never look for a cluster to join, or for hardware that a test did not ask for.
os.environ.setdefault("JAX_PLATFORMS", "cpu")


def pytest_configure():
    import workbench as wb

    # Some tests use JAX before the workbench does, which would start it with one device.
    wb.set_cpu_devices(8)
