"""IR into TVMScript, as TVM 0.27 spells it.

Symbols are declared with `TypeVar`, not as `def main[n]`, so that the text is Python 3.11 as well.
"""

from collections.abc import Collection

from workbench.collector import bulk_work
from workbench.ir import (
    BaseFunc,
    Binding,
    BindingBlock,
    ExternalFunction,
    Function,
    GlobalInfo,
    If,
    IRModule,
    Node,
    PrimFunc,
    SeqExpr,
    Var,
)
from workbench.script.metadata import MISSING_KEY
from workbench.script.printer.functions import FunctionPrinter
from workbench.script.printer.kernels import KernelPrinter
from workbench.script.printer.listing import Line, Listing, Variable
from workbench.script.printer.spelling import ModuleSpelling, Spelling, quoted

__all__ = ["Line", "Listing", "Variable", "listing", "printed_order", "script"]


@bulk_work()
def script(node: Node, *, show_meta: bool = True) -> str:
    printed = listing(node)
    return printed.script(show_meta=show_meta) if isinstance(node, IRModule | BaseFunc) else printed.text()


@bulk_work()
def listing(node: Node) -> Listing:
    """The lines of `script(node)`, without its imports and the data of its constants."""
    first = _Printer(node)
    # Constants with and without data must not share their numbers.
    missing_key = MISSING_KEY if first.listing.lacks_data and first.listing.metadata else None
    if missing_key or first.shadowed:
        return _Printer(node, missing_key, first.shadowed).listing
    return first.listing


def printed_order(module: IRModule) -> list[str]:
    """Kernels come first and `main` last."""
    functions = module.functions
    return sorted(module, key=lambda name: (isinstance(functions[name], Function), name == "main", name))


class _Printer:
    def __init__(self, node: Node, missing_key: str | None = None, reserved: Collection[str] = ()) -> None:
        self.listing = Listing()
        self.module = ModuleSpelling(node.global_infos if isinstance(node, IRModule) else None)
        self.module.missing_key = missing_key
        self._type_variables: dict[str, None] = {}
        self._reserved, self._local_symbols = reserved, set[str]()
        lines = self.listing.lines
        if isinstance(node, IRModule):
            self._module(node)
        elif isinstance(node, BaseFunc):
            self._function(node.attrs.get("global_symbol", "main"), node, 0)
        else:
            self._fragment(node)
        lines[:0] = [Line(0, f'{name} = TypeVar("{name}")') for name in self._type_variables]
        self.listing.metadata = {key: list(entries) for key, entries in self.module.metadata.items()}
        self.listing.lacks_data = self.module.lacks_data

    @property
    def shadowed(self) -> set[str]:
        """TVM refuses a body's `n = T.int64()` if another function's signature needs a `TypeVar` n."""
        return self._local_symbols & self._type_variables.keys()

    def _module(self, module: IRModule) -> None:
        lines, spelling = self.listing.lines, Spelling(self.module)
        # TVM takes Python functions only in a class with this base, for which it sets an attribute itself.
        has_python = any(isinstance(f, ExternalFunction) and f.source for f in module.functions.values())
        lines += [Line(0, "@I.ir_module"), Line(0, f"class Module{'(BasePyModule)' * has_python}:")]
        if module.attrs:
            overwrite = ", allow_overwrite=True" * has_python
            lines.append(Line(1, f"I.module_attrs({spelling.attribute(module.attrs)}{overwrite})"))
        if module.global_infos:
            entries = (
                f"{quoted(key)}: [{', '.join(map(spelling.global_info, module.global_infos[key]))}]"
                for key in sorted(module.global_infos)
            )
            lines.append(Line(1, f"I.module_global_infos({{{', '.join(entries)}}})"))
        # A name that is already an identifier must not lose it to one that is made into it.
        for name in sorted(module, key=lambda name: not name.isidentifier()):
            self.module.functions.of(name, name)
        order = printed_order(module)
        for position, name in enumerate(order):
            lines += [Line(0, "")] * bool(position)
            self._function(name, module[name], 1)
        lines += [Line(1, "pass")] * (not order)

    def _function(self, name: str, function: BaseFunc, depth: int) -> None:
        if isinstance(function, ExternalFunction):
            self.listing.lines += [Line(depth, text, name) for text in self._external(name, function)]
            return
        printer: FunctionPrinter | KernelPrinter
        if isinstance(function, PrimFunc):
            printer = KernelPrinter(self.module, self.listing, name)
            printer.top_level(function, depth)
        else:
            assert isinstance(function, Function)
            printer = FunctionPrinter(self.module, self.listing, name)
            printer.top_level(function, depth, self._reserved)
            self._local_symbols.update(printer.local_symbols)
        self._type_variables.update(dict.fromkeys(printer.type_variables))

    def _external(self, name: str, function: ExternalFunction) -> list[str]:
        if function.source is not None:
            return ["@I.pyfunc", *function.source.split("\n")]
        return [f"{self.module.functions.of(name, name)} = {Spelling(self.module).expr(function.reference)}"]

    def _fragment(self, node: Node) -> None:
        printer = FunctionPrinter(self.module, self.listing, None)
        match node:
            case Binding():
                printer.binding(node, 0)
            case If():
                printer.binding(Binding(Var("result", node.struct_info), node), 0)
            case BindingBlock():
                printer.blocks((node,), 0)
            case SeqExpr():
                printer.blocks(node.blocks, 0)
                printer.line(0, printer.expr(node.body))
            case GlobalInfo():
                printer.line(0, printer.global_info(node))
            case _:
                printer.line(0, printer.attribute(node))
