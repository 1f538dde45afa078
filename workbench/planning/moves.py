"""The cost of resharding a DTensor, with the collectives that SPMD lowering would use."""

from dataclasses import dataclass

from workbench.ir import DTensorStructInfo, Placement
from workbench.ir.placement import block_size
from workbench.planning.hardware import Hardware, bytes_sent, collective_seconds
from workbench.sharding.layout import Layout
from workbench.sharding.resharding import Hop, plan_resharding, sharding_of
from workbench.symbolic import Dim


@dataclass(frozen=True, slots=True)
class Move:
    """One collective, or a "slice", which sends nothing. A figure that the type leaves open is None."""

    hop: Hop
    bytes: "Dim | None"
    """One device's operand, with its padding."""
    bytes_sent: "Dim | None"
    seconds: float | None


def moves(
    source: DTensorStructInfo, placement: Placement | str, hardware: Hardware | None = None
) -> list[Move]:
    """The steps, in order, of the cheapest resharding of `source` to `placement`."""
    layout, mesh = Layout(source), source.mesh
    target = DTensorStructInfo(source.tensor_sinfo, mesh, placement)
    dims = [split.size for split in layout.splits]

    def with_cost(hop: Hop) -> Move:
        operand = layout.nbytes(map(block_size, dims, map(mesh.count_along, hop.before)))
        if hop.kind == "slice":
            return Move(hop, operand, 0, 0.0)
        sent = None if operand is None else bytes_sent(hop.kind, operand, mesh.count_along(hop.mesh_axes))
        if not isinstance(operand, int):
            return Move(hop, operand, sent, None)
        seconds = collective_seconds(hardware or Hardware(), hop.kind, operand, mesh, hop.mesh_axes)
        return Move(hop, operand, sent, seconds)

    return list(map(with_cost, plan_resharding(mesh, dims, sharding_of(source), sharding_of(target)).hops))
