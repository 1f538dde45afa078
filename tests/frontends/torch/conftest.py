def pytest_ignore_collect(config):
    """The environment of `make test-jax` has no PyTorch."""
    return config.getoption("only_jax") or None
