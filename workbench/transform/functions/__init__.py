"""Passes that specialise, lift, inline and place functions."""

from workbench.transform.functions.update_vdevice import UpdateVDevice

__all__: list[str] = ["UpdateVDevice"]
