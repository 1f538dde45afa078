"""The workbench beside its peers. `make benchmark` runs it all; docs/performance.md gives the method."""
