"""Passes that specialise, lift, inline and place functions."""

from workbench.transform.functions.bind_params import BindParams
from workbench.transform.functions.bind_symbolic_vars import BindSymbolicVars
from workbench.transform.functions.inline_private import InlinePrivateFunctions
from workbench.transform.functions.lambda_lift import LambdaLift
from workbench.transform.functions.realize_vdevice import RealizeVDevice
from workbench.transform.functions.update_vdevice import UpdateVDevice

__all__ = [
    "BindParams",
    "BindSymbolicVars",
    "InlinePrivateFunctions",
    "LambdaLift",
    "RealizeVDevice",
    "UpdateVDevice",
]
