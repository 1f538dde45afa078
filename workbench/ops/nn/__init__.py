"""The operators of `R.nn`."""
