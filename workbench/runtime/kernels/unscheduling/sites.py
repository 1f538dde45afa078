"""Where each store of a scheduled kernel stands: in which loops, and on which threads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from workbench.ir.kernel import Allocate, Block, Body, Buffer, For, IfThenElse, Store
from workbench.runtime.kernels.lowering.forms import Barrier, CrossThread, launch_level
from workbench.runtime.kernels.threads.axes import axes_of_launch, with_one_axis_per_tag
from workbench.runtime.kernels.unscheduling.recovery import recovered
from workbench.runtime.kernels.unscheduling.stages import Stage, Unproved, require
from workbench.symbolic import Imm, PrimExpr, Symbol, symbols_in
from workbench.tir.bounds import negation


@dataclass(frozen=True, slots=True)
class Site:
    block: str | None = None
    guards: tuple[PrimExpr, ...] = ()
    loops: Mapping[Symbol, For] = field(default_factory=dict)
    """Those that each thread runs by itself, from the outermost."""
    launch: For | None = None
    axes: Mapping[Symbol, For] = field(default_factory=dict)
    """All those of the launch, since every thread runs every statement."""
    allreduce: CrossThread | None = None
    scratch: Mapping[Buffer, frozenset[Symbol]] = field(default_factory=dict)
    """Each scratch buffer in scope, with the loops in whose iterations it is new."""

    @property
    def across(self) -> set[Symbol]:
        """The axes of the threads that reduce together, and that all get the total."""
        return (
            {var for each in self.allreduce.threads for var in symbols_in(each)} if self.allreduce else set()
        )


def stages_in(body: Body, site: Site, has_threads: bool) -> Iterator[tuple[Stage, Site]]:
    """In the order of the text."""
    for statement in body:
        match statement:
            case Allocate(buffer=buffer):
                site = replace(site, scratch={**site.scratch, buffer: frozenset(site.loops)})
            case Barrier():
                pass
            case Store(target=target):
                extents = {var: int(loop.span.stop) for var, loop in {**site.axes, **site.loops}.items()}
                yield recovered(site.block or target.buffer.name, statement, extents, site.guards), site
            case Block():
                yield from stages_in(statement.body, replace(site, block=statement.name), has_threads)
            case IfThenElse(condition=condition):
                for guard, side in zip((condition, negation(condition)), statement.bodies, strict=True):
                    yield from stages_in(side, replace(site, guards=(*site.guards, guard)), has_threads)
            case CrossThread() if site.allreduce is None:
                inner = replace(site, allreduce=statement)
                require(all(inner.across.isdisjoint(symbols_in(guard)) for guard in site.guards))
                require(inner.across <= site.axes.keys())
                yield from stages_in(statement.body, inner, has_threads)
            case For() if isinstance(statement.span.stop, Imm) and site.allreduce is None:
                if not (has_threads and launch_level(statement)):
                    inner = replace(site, loops={**site.loops, statement.var: statement})
                elif site.launch is None:
                    statement = with_one_axis_per_tag(statement)
                    inner = replace(
                        site, launch=statement, axes={x.var: x for x in axes_of_launch(statement)}
                    )
                else:
                    inner = site
                yield from stages_in(statement.body, inner, has_threads)
            case _:
                raise Unproved
