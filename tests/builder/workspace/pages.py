"""Notebook pages to edit at random, and what a fresh run of one gives.

The oracle is plain Python: the cells are run from the top in a new namespace, with NumPy in the place of `R`.
"""

import itertools
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

SETUP = (
    "import numpy as np\nimport workbench as wb\nfrom workbench.script import relax as R\nws = wb.Workspace()"
)
OPEN = 'with ws.function("main"):'
SCALE = 'R.const(scale, "float32")'
EDITS = ("insert", "move", "merge", "split", "delete and undo", "delete", "empty", "markdown", "raw", "edit")


def block(*lines):
    return "\n".join([OPEN, *(f"    {line}" for line in lines)])


def argument(name):
    """The same for a name in every run, so that both the order of parameters and their use show."""
    return np.random.default_rng(list(name.encode())).uniform(0.5, 1, 4).astype("float32")


def fresh_run(sources):
    """The names of the parameters in order, and the result. None if a cell raises or nothing is returned."""
    params, results = [], []

    def arg(name, _):
        params.append(name)
        return argument(name)

    numpy_as_relax = SimpleNamespace(
        arg=arg,
        Tensor=lambda *_: None,
        const=lambda value, dtype: np.asarray(value, dtype),
        func_ret_value=results.append,
        **{name: getattr(np, name) for name in ("sin", "cos", "tanh", "atan")},
    )
    namespace = {
        "np": np,
        "R": numpy_as_relax,
        "ws": SimpleNamespace(function=lambda *_, **__: nullcontext()),
    }
    try:
        for source in sources:
            exec(source.replace(SETUP, ""), namespace)
    except (NameError, KeyError, IndexError):
        return None
    return (params, results[-1]) if results else None


class Layers:
    """Writes cells. With `reuse` every layer is `h = f(h)`, and otherwise each has a name of its own."""

    def __init__(self, rng, *, reuse, with_python=False):
        self._rng, self._reuse, self._with_python = rng, reuse, with_python
        self._numbers = itertools.count()

    def page(self, layers=4):
        python = "scale = 0.5\nsizes = [0.25]\nkept = {}\nrng = np.random.default_rng(0)\n"
        python += 'def scaled(v):\n    return v * R.const(scale, "float32")'
        cells = [SETUP, *[python] * self._with_python, block('h = R.arg("x", R.Tensor((4,), "float32"))')]
        for _ in range(layers):
            cells.append(self.layer(cells))
        return [*cells, self.result(cells)]

    def _names(self, above):
        """Those of the values that these cells define."""
        lines = (line.strip() for source in above for line in source.splitlines())
        return [line.split(" = ")[0] for line in lines if line.startswith("h") and " = " in line] or ["h"]

    def result(self, above):
        return block(f"R.func_ret_value({self._names(above)[-1]})")

    def layer(self, above):
        rng, names, lines = self._rng, self._names(above), []
        if self._with_python and rng.random() < 0.4:
            return rng.choice(
                [
                    f"scale = {rng.randint(1, 9) / 10}",
                    "scale *= 0.75",
                    f"sizes.append({rng.randint(1, 9) / 10})",
                    f"def scaled(v):\n    return R.{rng.choice(['sin', 'cos'])}(v) * {SCALE}",
                    f"skip = {rng.choice(names)}",
                    f"kept[{rng.randint(0, 1)}] = {rng.choice(names)}",
                    "for i in range(2):\n    scale += i / 8",
                ]
            )
        for _ in range(rng.randint(1, 2)):
            number = next(self._numbers)
            others = [rng.choice(names), f"w{number}"]
            if self._with_python:
                others += [
                    f"scaled({names[-1]})",
                    'R.const(sum(sizes), "float32")',
                    'R.const(scale, "float32")',
                ]
                others += ['R.const(rng.random(4), "float32")', f"[{names[0]}, *kept.values()][-1]"]
                others += ["skip"] * any("skip =" in source for source in above)
            if (other := rng.choice(others)).startswith("w"):
                lines.append(f'{other} = R.arg("{other}", R.Tensor((4,), "float32"))')
            name = "h" if self._reuse else f"h{number}"
            function = rng.choice(["sin", "cos", "tanh", "atan"])
            lines.append(f"{name} = R.{function}({names[-1]}) {rng.choice('+*')} {other}")
            names.append(name)
        return block(*lines)


def edit_at_random(rng, editor, layers, kind, first=2):
    """Makes one edit between the cell `first` and the last. Returns the index of the topmost cell touched."""
    sources = editor.code()
    last = len(sources) - 1
    at = rng.randrange(first, max(last, first + 1))
    lines = sources[at].split("\n")
    if kind == "insert" or last - first < 2:
        editor.insert(at, layers.layer(sources[:at]))
    elif kind == "edit":
        editor.write(at, layers.layer(sources[:at]))
    elif kind == "move":
        at = min(at, last - 2)
        editor.move_down(at)
    elif kind == "merge":
        at = min(at, last - 2)
        editor.merge_with_next(at)
    elif kind == "split" and len(lines) > 2 and all(line == OPEN or line[:1] == " " for line in lines):
        cut = rng.choice([n for n in range(2, len(lines)) if lines[n - 1] != OPEN])
        head, tail = "\n".join(lines[:cut]), "\n".join([OPEN] * (lines[cut] != OPEN) + lines[cut:])
        editor.write(at, f"{head}\n{tail}")
        editor.split(at, len(head) + 1)
    elif kind in ("delete", "delete and undo"):
        editor.delete(at)
        if kind == "delete and undo":
            editor.undo_delete()
    elif kind in ("markdown", "raw"):
        editor.change_type(at, kind)
    else:
        editor.write(at, "")
    return at


def mend(editor, layers, first=2):
    """An edit can leave a cell without a name that it needs. Rewrites cells until the page runs.

    Returns the index of the topmost one, which is past the end if there is none.
    """
    sources = editor.code()
    topmost = len(sources)
    for at in range(first, len(sources)):
        if fresh_run([*sources[: at + 1], block("R.func_ret_value(0)")]) is None:
            sources[at] = (layers.result if at == len(sources) - 1 else layers.layer)(sources[:at])
            editor.write(at, sources[at])
            topmost = min(topmost, at)
    return topmost
