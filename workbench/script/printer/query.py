"""Searching variables by name, operator, shape, dtype or PyTorch module path.

A query is a list of terms, in any case, and a variable must match all of them:

    proj            part of its name, of its operator or callee, or of its module path
    float16, f16    its dtype
    (4, n), 4x8     its whole shape, in which `*` stands for any size
    4096            one of its sizes, or part of a name
    op:add          part of one field alone: `name`, `op` or `path`

Each variable is written once as a key, with a line for each fact, and each term becomes a pattern over keys.
So a saved page can search without Python: `query.js` compiles the same patterns.
"""

import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

from workbench.analysis.kernel_calls import callee_name
from workbench.ir import Binding, Call, MatchCast, StructInfo, leaves, tensor_of
from workbench.ops import Operator
from workbench.script.printer.listing import Line, Listing

_TERM = re.compile(r"[(\[].*[)\]]|[(\[].*|[^\s(\[]+")
_FIELD = re.compile(r"(name|op|path):(.*)")
_CROSSED_SIZES = re.compile(r"\d+(?:[x\N{MULTIPLICATION SIGN}]\d+)+")
_NAMESPACE = re.compile(r"^(?:r|relax|cls)\.(?=.)")
_SHORT_DTYPE = re.compile(r"(bf|f|i|u)(\d+)")
_DTYPE_FAMILIES = {"bf": "bfloat", "f": "float", "i": "int", "u": "uint"}


def search_key(names: Iterable[str], struct_info: StructInfo, binding: Binding | None) -> str:
    """All that a value can be found by."""
    facts = [f"name:{name}" for name in names]
    if binding is not None:
        facts += [f"op:{name}" for name in _operators(binding) if name]
        if (location := binding.origin.location) and location.module_path:
            facts.append(f"path:{location.module_path}.")  # so that `layers.1.` leaves out `layers.10`
    return "\n".join([*facts, *_type_facts(struct_info)]).lower()


def _operators(binding: Binding) -> list[str | None]:
    if isinstance(call := binding.value, Call):
        own = call.op.name if isinstance(call.op, Operator) else callee_name(call.op)
        return [own, *map(callee_name, call.args[:1])]
    return ["match_cast"] if isinstance(binding, MatchCast) else []


@lru_cache(maxsize=1024)
def _type_facts(struct_info: StructInfo) -> list[str]:
    tensors = [tensor for leaf in leaves(struct_info) if (tensor := tensor_of(leaf))]
    dtypes = (f"dtype:{each.dtype}" for each in tensors if each.dtype)
    shapes = ("".join(f"{size}," for size in each.dims) for each in tensors if each.dims is not None)
    return list(dict.fromkeys([*dtypes, *(f"shape:{shape.replace(' ', '')}" for shape in shapes)]))


def matcher(query: str) -> Callable[[str], bool]:
    """A test of keys. A blank query matches nothing."""
    terms = _TERM.findall(query.lower())
    pattern = re.compile("".join(rf"(?=[\s\S]*?^(?:{_pattern(term)}))" for term in terms), re.MULTILINE)
    return lambda key: bool(terms and pattern.match(key))


def _pattern(term: str) -> str:
    """What one line of a key must start with."""
    if term[0] in "([":  # a shape that is still being typed matches all that begin so
        return _shape(re.sub(r"^.|[)\]]$|\s", "", term).split(",")) + "$" * (term[-1] in ")]")
    if field := _FIELD.fullmatch(term):
        return f"{field[1]}:.*{re.escape(_NAMESPACE.sub('', field[2]))}"
    short = _SHORT_DTYPE.fullmatch(term)
    dtype = _DTYPE_FAMILIES[short[1]] + short[2] if short else term
    options = [f"(?:name|op|path):.*{re.escape(_NAMESPACE.sub('', term))}", f"dtype:{re.escape(dtype)}$"]
    if _CROSSED_SIZES.fullmatch(term):
        options.append(_shape(re.split(r"\D", term)) + "$")
    elif term.isdecimal():
        options.append(f"shape:(?:.*,)?{term},")
    return "|".join(options)


def _shape(sizes: Iterable[str]) -> str:
    return "shape:" + "".join(r"[^,\n]+," if size == "*" else f"{re.escape(size)}," for size in sizes if size)


class SearchIndex:
    """The variables of a listing, each as its function and its printed name."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    @cached_property
    def _keys(self) -> dict[tuple[str, str], str]:
        return {
            (function or "", name): search_key([name], variable.var.struct_info, variable.binding)
            for function, variables in self._listing.variables.items()
            for name, variable in variables.items()
        }

    def matches(self, query: str) -> list[tuple[str, str]]:
        """In the order of the listing."""
        is_match = matcher(query)
        return [variable for variable, key in self._keys.items() if is_match(key)]

    def entries(self) -> list[tuple[str, str, str]]:
        """Each variable's function, name and key."""
        return [(*variable, key) for variable, key in self._keys.items()]

    def keys_in(self, line: Line) -> list[str]:
        """The keys of the variables that a line defines."""
        names = [parameter.partition(":")[0] for parameter in line.parameters]
        names += [self._names.get((line.function, line.binding), "")] if line.binding else []
        return [key for name in names if (key := self._keys.get((line.function or "", name)))]

    @cached_property
    def _names(self) -> dict[tuple[str | None, Binding | None], str]:
        return {
            (function, variable.binding): name
            for function, variables in self._listing.variables.items()
            for name, variable in variables.items()
        }
