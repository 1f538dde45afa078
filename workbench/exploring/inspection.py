"""What is known about each variable of a module. An answer is worked out when it is first asked for."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

from workbench.analysis import reachable
from workbench.analysis.kernel_calls import kernel_call
from workbench.errors import WorkbenchError
from workbench.graphs import Graph
from workbench.graphs.measures import steps_by_node
from workbench.ir import Binding, Call, DTensorStructInfo, Function, IRModule, PrimFunc, StructInfo, Var
from workbench.ops import Operator
from workbench.planning import Hardware, Plan, plan
from workbench.planning.steps import Step
from workbench.planning.trials import size_names
from workbench.script.printer import Listing, Variable, listing
from workbench.script.printer.query import SearchIndex
from workbench.sharding import propagate
from workbench.sharding.explanation import Explanation, Trails
from workbench.tracing import Values, values
from workbench.tracing.workloads.request import entry_points
from workbench.transform import ChangePlacement
from workbench.transform.distributed.change_placement import propagated_types

Name: TypeAlias = tuple[str, str]
"""A variable, as its function and its printed name."""
Answer = TypeVar("Answer")


class Sharding(NamedTuple):
    struct_info: DTensorStructInfo
    explanation: Explanation | None
    """None if the module has no record of its propagation."""


class Trial(NamedTuple):
    """The whole plan as it is, and as it would be if one tensor had another placement."""

    module: IRModule
    now: Plan
    then: Plan


class _Answers:
    """Remembers failures too, so that a plan which cannot be made is not tried again at every click."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}

    def to(self, question: Hashable, work: Callable[[], Answer]) -> Answer:
        if question not in self._known:
            try:
                self._known[question] = work()
            except WorkbenchError as error:
                self._known[question] = error
        answer: Answer = self._known[question]
        if isinstance(answer, WorkbenchError):
            raise answer.with_traceback(None)
        return answer


class Inspection:
    """A question that has no answer for this module raises a `WorkbenchError` which says why."""

    def __init__(self, module: IRModule, inputs: Any = None) -> None:
        self.module, self.inputs = module, inputs
        self.sizes: Mapping[str, int] = {}
        self.hardware = Hardware()
        self._structure, self._plans, self._runs = _Answers(), _Answers(), _Answers()

    @cached_property
    def listing(self) -> Listing:
        return listing(self.module)

    @cached_property
    def index(self) -> SearchIndex:
        return SearchIndex(self.listing)

    def variable(self, name: Name) -> Variable | None:
        return self.listing.variables.get(name[0], {}).get(name[1])

    def graph(self, function: str | None = None) -> Graph:
        function = function or self.entry()
        return self._structure.to(("graph", function), lambda: Graph(self.module, function))

    def entry(self, function: str | None = None) -> str:
        """The function to plan or to run, in order to learn about `function`."""
        return self._structure.to(("entry", function), lambda: self._entry(function))

    def _entry(self, function: str | None) -> str:
        relax = self.module.relax_functions()
        entries = [name for name in (*entry_points(self.module), *relax) if name in relax]
        for name in entries:
            if function is None or function in reachable(self.module, [name]):
                return name
        raise WorkbenchError("no Relax function calls it" if relax else "the module has no Relax function")

    def maker(self, name: Name) -> Binding | None:
        """The binding that computes a variable. After lowering, that is the call which fills its memory."""
        binding = variable.binding if (variable := self.variable(name)) else None
        match binding and binding.value:
            case Var() | Call(op=Operator(memory="allocates")):
                node = self.graph(name[0]).node(name[1])
                return node.source if node and isinstance(node.source, Binding) else binding
        return binding

    def kernel(self, name: Name) -> str | None:
        """The kernel that computes a variable, or that the name is in."""
        if isinstance(self.module.functions.get(name[0]), PrimFunc):
            return name[0]
        call = kernel_call(self.module.functions, binding.value) if (binding := self.maker(name)) else None
        return call.callee if call else None

    # Layout

    def sharding(self, name: Name) -> Sharding | None:
        """A tensor's place on a mesh, after propagation if the module is only annotated."""
        function, variable = name[0], self.variable(name)
        if variable is None or not isinstance(self.module[function], Function):
            return None
        propagated = self._structure.to("propagated", lambda: propagate(self.module, only_annotated=True))
        struct_info: StructInfo | None = variable.var.struct_info
        if propagated is not self.module and function in propagated:
            types = self._structure.to(
                ("types", function), lambda: propagated_types(self.module, propagated, function)
            )
            struct_info = types.get(variable.var)
        if not isinstance(struct_info, DTensorStructInfo):
            return None
        trails = propagated.relax_functions()[function].notes
        if isinstance(trails, Trails) and variable.var.name in trails.positions:
            return Sharding(struct_info, trails.explain(variable.var.name))
        return Sharding(struct_info, None)

    # Cost

    def price_for(self, sizes: Mapping[str, int], hardware: Hardware) -> None:
        if (sizes, hardware) != (self.sizes, self.hardware):
            self.sizes, self.hardware, self._plans = dict(sizes), hardware, _Answers()
            if self.inputs is None:
                self.forget_values()

    def symbols(self, function: str | None = None) -> list[str]:
        """The symbolic sizes of the entry's parameters."""
        params = self.module[self.entry(function)].params
        return list(dict.fromkeys(name for param in params for name in size_names(param.struct_info)))

    def plan(self, function: str | None = None) -> Plan:
        entry = self.entry(function)
        return self._plans.to(entry, lambda: self._plan_of(self.module, entry))

    def _plan_of(self, module: IRModule, entry: str) -> Plan:
        first = plan(module, self.hardware, sizes=self._sizes_of(self.symbols(entry)), function=entry)
        return first.with_sizes(more) if (more := self._sizes_of(first.symbols)) else first

    def _sizes_of(self, symbols: list[str]) -> dict[str, int]:
        return {name: self.sizes[name] for name in symbols if name in self.sizes}

    def steps(self, name: Name) -> list[Step]:
        """The computations and the collectives of the plan that make a variable."""
        function, planned = name[0], self.plan(name[0])
        if not isinstance(self.module[function], Function):
            return []
        graph = self.graph(function)
        by_node = self._plans.to((function, "steps"), lambda: steps_by_node(graph, planned))
        return by_node.get(node, []) if (node := graph.node(name[1])) else []

    def step_seconds(self, function: str | None = None) -> float:
        """The time of all the plan's steps, which is more than the plan's if any of them overlap."""
        entry = self.entry(function)
        return self._plans.to(
            (entry, "seconds"), lambda: sum(step.seconds for step in self.plan(entry).steps)
        )

    def trial(self, name: Name, placement: str) -> Trial:
        """The module is not changed."""

        def tried() -> Trial:
            changed = ChangePlacement(name[1], placement, name[0])(self.module)
            return Trial(changed, self.plan(name[0]), self._plan_of(changed, self.entry(name[0])))

        return self._plans.to((name, placement), tried)

    # Values

    def values(self, function: str | None = None) -> Values:
        """One run on `inputs`, or on made-up inputs of `sizes` if there are none."""
        entry = self.entry(function)
        sizes = self._sizes_of(self.symbols(entry)) if self.inputs is None else None
        return self._runs.to(entry, lambda: values(self.module, self.inputs, function=entry, sizes=sizes))

    def forget_values(self) -> None:
        self._runs = _Answers()
