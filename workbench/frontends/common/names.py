"""Names of variables and symbols, made from those of another framework."""

import re

from workbench.builder.names import NameSupply
from workbench.symbolic import Symbol


def identifier(name: str) -> str:
    """`/encoder/layer.0/Add` as `encoder_layer_0_Add`."""
    name = re.sub(r"\W+", "_", name).strip("_")
    return name if name.isidentifier() else f"v{name}"


def fresh_symbol(names: NameSupply, hint: str) -> Symbol:
    return Symbol.named(names.take(identifier(hint)))
