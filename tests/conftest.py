import os

# JAX must never look for a cluster to join, or for hardware that a test did not ask for.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
