"""Passes that make memory explicit, down to the builtins of TVM's virtual machine."""
