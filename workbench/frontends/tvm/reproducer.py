"""The standalone script that shows a divergence with TVM alone."""

import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench import limits
from workbench.analysis.missing_data import require_data
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.tvm.catalogue import constructor_of, default_pass
from workbench.frontends.tvm.passes import TvmPass
from workbench.frontends.tvm.spelling import CallWriter, array_literal, arrays_in
from workbench.ir import IRModule
from workbench.redaction import without_folders
from workbench.tracing.failures import Failure
from workbench.tracing.isolation import isolated
from workbench.tracing.steps import are_alike
from workbench.tracing.tolerance import RELATIVE
from workbench.tracing.traces import Trace

_WIDTH = 108
_NUMPY_SCALARS = """\
# With NumPy 2.6, TVM 0.27 takes the sizes of a convolution for tensors, unless they stay Python's integers.
import functools, sys, types
as_objects = functools.partial(np.array, dtype=object)
sys.modules["tvm.topi.nn.conv2d"].np = types.SimpleNamespace(array=as_objects, argsort=np.argsort)"""


def reproducer(trace: Trace) -> str:
    script = Script(Failure.of(trace))
    if script.failure.after is None:
        return script.assembled(script.making_before(), script.making_after())
    runs, arrays = script.runs
    limits.SCRIPT_ELEMENTS.check(sum(array.size for array in arrays.values()))
    inputs = "\n".join(f"{name} = {array_literal(array, f'{name} = ')}" for name, array in arrays.items())
    modules = f"{script.making_before()}\n{script.making_after()}"
    return script.assembled(modules, inputs, f"\n{runs}\n", script.comparison())


@dataclass(frozen=True)
class Script:
    """The parts of a script. It defines the modules `before` and `after`, and `run` to call either."""

    failure: Failure

    def assembled(self, *parts: str) -> str:
        found = self.failure.divergence
        title = without_folders(f"{found.pass_name}: {found.reason}").partition("\n")[0]
        comment = textwrap.wrap(title, _WIDTH, initial_indent="# ", subsequent_indent="# ", max_lines=3)
        body = "\n\n".join(filter(None, parts))
        imports = [
            *["import numpy as np"] * ("np." in body or "R.nn.conv" in body),
            "import tvm",
            *["import tvm_ffi"] * ("tvm_ffi." in body),
            "from tvm import relax",
            *["from tvm.runtime import tensor"] * ("def run(" in body),
            *[f"\n{_NUMPY_SCALARS}"] * ("R.nn.conv" in body and hasattr(np.int64, "__dlpack__")),
        ]
        return "\n".join([*filter(str.isprintable, comment), *imports, "", body, ""])

    def making_before(self) -> str:
        return f"before = {_parsing(self.failure.before)}"

    def making_after(self) -> str:
        """A call of the pass if its name is enough to repeat it, or else the module that it made."""
        name = self.failure.divergence.pass_name
        if self._repeats_by_name(name):
            package = "" if (path := str(constructor_of(name))).startswith("relax") else "tvm."
            return f"after = {package}{path}()(before.clone())"
        if self.failure.after is None:
            raise UnsupportedError(f"a script cannot name {name}: it is not TVM's, or it was given arguments")
        return f"after = {_parsing(self.failure.after)}"

    def _repeats_by_name(self, name: str) -> bool:
        if len(self.failure.steps) > 1 or (named := default_pass(name)) is None:
            return False
        try:
            with isolated(TvmPass(named)) as safe:
                result = safe(self.failure.before)
        except WorkbenchError:
            return self.failure.after is None
        return self.failure.after is not None and are_alike(result, self.failure.after)

    @cached_property
    def runs(self) -> tuple[str, dict[str, np.ndarray[Any, Any]]]:
        """`run`, with `run_after` if the calls differ, and the arrays that they expect to be defined."""
        assert self.failure.after is not None
        writer, witness = CallWriter(), self.failure.witness
        bodies = {
            "run": writer.body(self.failure.before, witness.before, witness.before),
            "run_after": writer.body(self.failure.after, witness.after, witness.before),
        }
        if bodies["run"] == bodies["run_after"]:
            del bodies["run_after"]
        functions = ("\n    ".join([f"def {name}(module):", *body]) for name, body in bodies.items())
        return "\n\n\n".join(functions), writer.arrays

    @property
    def running_after(self) -> str:
        return "run_after(after)" if "def run_after(" in self.runs[0] else "run(after)"

    def comparison(self) -> str:
        results, tolerance = arrays_in(self.failure.witness.before), self.failure.trace.tolerance
        rtol = max((RELATIVE.get(array.dtype.name, 0) for array in results), default=0) or RELATIVE["float32"]
        rtol = rtol if tolerance.rtol is None else tolerance.rtol
        sizes = (np.median(np.abs(np.nan_to_num(each.astype(float)))) for each in results if each.size)
        atol = rtol * max(sizes, default=1) if tolerance.atol is None else tolerance.atol
        lines, expected = [], "run(before)"
        if self.failure.divergence.pass_name == "LegalizeOps":
            lines.append(
                "# TVM legalises `before` too as it builds it, so these are the operators' own results."
            )
            lines.append(f"right = [{', '.join(map(array_literal, results))}]")
            expected = "right"
        lines.append(f"for expected, actual in zip({expected}, {self.running_after}, strict=True):")
        lines.append(f"    np.testing.assert_allclose(actual, expected, {rtol=:g}, {atol=:.1g}, strict=True)")
        return "\n".join(lines)


def _parsing(module: IRModule) -> str:
    require_data(module)
    lines = module.script().splitlines()
    text = "\n".join(line for line in lines if not line.startswith("# from ")).strip()
    literal = repr(text) if "'''" in text else "r" * ("\\" in text) + f"'''\n{text}\n'''"
    return f"tvm.script.from_source({literal})"
