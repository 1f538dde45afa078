"""Finding the converter of a node, by its domain, operator and opset."""

from typing import Any

import onnx

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.onnx import families  # noqa: F401 (declares the converters)
from workbench.frontends.onnx.converters import NEWEST_OPSET, OLDEST_OPSET, Converter, converts

DEFAULT_DOMAINS = ("", "ai.onnx")
_OTHER_DOMAINS = {name.rpartition(".")[0] for name in converts.by_operator}


def converter_of(node: onnx.NodeProto, opset: int) -> Converter:
    """`opset` is that of the default domain. Each of the others has had only one version."""
    domain = "" if node.domain in DEFAULT_DOMAINS else node.domain
    if node.op_type == "LayerNormalization":  # ONNX Runtime had it before opset 17, with the same meaning
        opset = max(opset, 17)
    if domain and domain not in _OTHER_DOMAINS:
        raise UnsupportedError(f'the domain "{domain}" is not supported')
    if (converter := converts.find(f"{domain}.{node.op_type}" if domain else node.op_type, opset)) is None:
        raise UnsupportedError(f"the operator {f'of {domain} ' if domain else ''}is not supported")
    has_schema = onnx.defs.has(node.op_type, domain)  # ONNX Runtime's own operators have none
    if has_schema and not domain:
        if _version(node.op_type, opset) < _version(node.op_type, OLDEST_OPSET):
            raise UnsupportedError(f"its meaning before opset {OLDEST_OPSET} is not supported")
        if _version(node.op_type, opset) > NEWEST_OPSET:
            raise UnsupportedError(f"its meaning after opset {NEWEST_OPSET} is not known")
    if unknown := converter.unknown_attributes(node):
        raise UnsupportedError(f"the attribute {', '.join(f'`{name}`' for name in unknown)} is not supported")
    if has_schema:
        _check_attribute_types(node, 1 if domain else opset, domain)
    converter.check_choices(node)
    return converter


def _version(operator: str, opset: int) -> int:
    """The opset in which the meaning that an operator has in `opset` came in; 0 if it has none yet."""
    return onnx.defs.get_schema(operator, opset).since_version if onnx.defs.has(operator, opset) else 0


def _check_attribute_types(node: onnx.NodeProto, opset: int, domain: str) -> None:
    if not onnx.defs.has(node.op_type, opset, domain):
        raise WorkbenchError(f"opset {opset} has no such operator")
    declared = onnx.defs.get_schema(node.op_type, opset, domain).attributes
    for each in node.attribute:
        if each.name not in declared:
            raise WorkbenchError(f"it has no attribute `{each.name}` in opset {opset}")
        wanted: Any = declared[each.name].type
        if each.type != wanted.value:
            raise WorkbenchError(f"the attribute `{each.name}` must be of type {wanted.name}")
