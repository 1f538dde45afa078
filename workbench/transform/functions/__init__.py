"""Passes that specialise, lift and inline functions, and that assign their devices."""
