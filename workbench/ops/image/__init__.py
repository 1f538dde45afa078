"""The operators of `R.image`."""
