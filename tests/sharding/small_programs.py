"""Programs so small that every way to lay them out can be planned."""

import itertools
import math
import random
from dataclasses import dataclass, replace
from typing import NamedTuple

import workbench as wb
from workbench.script import ir as I, relax as R

HARDWARE = [
    wb.Hardware(),
    wb.Hardware(compute_rate=1e11),
    wb.Hardware(compute_rate=1e12, link_latency=0),
    wb.Hardware(compute_rate=1e10, link_bandwidth=1e9),
]


@dataclass(frozen=True)
class Small:
    """Every tensor is a matrix. Each step names its operator, and its operands by position."""

    mesh: wb.DeviceMesh
    hardware: wb.Hardware
    shapes: tuple
    steps: tuple
    fixed: tuple = ()
    """Pairs of a position and the placement that the user gave it."""
    dtype: str = "float32"

    def module(self, made=None, used=None):
        """`made` annotates tensors by position, and `used` the operands of each step, besides `fixed`."""
        made, fixed, values, ws = made or {}, dict(self.fixed), [], wb.Workspace()

        def annotated(value, *placements):
            for placement in filter(None, placements):
                value = R.dist.annotate_sharding(value, self.mesh, placement)
            return value

        def add(value):
            values.append(annotated(value, made.get(len(values)), fixed.get(len(values))))

        with ws:
            I.module_global_infos({"mesh": [self.mesh]})
        with ws.function("main"):
            for number, shape in enumerate(self.shapes):
                add(R.arg(f"p{number}", R.Tensor(shape, self.dtype)))
            for number, (name, *operands) in enumerate(self.steps):
                placements = used[number] if used else [None] * len(operands)
                add(
                    R.emit(
                        _OPERATORS[name].call(*map(annotated, (values[at] for at in operands), placements))
                    )
                )
            R.func_ret_value(values[-1])
        return ws.module

    def every_strategy(self):
        """A plan for each way to store the parameters and to split the calls."""
        stored = [self._placements(at) for at in range(len(self.shapes))]
        ways = [
            [
                list(map(wb.Placement, zip(*along_axes, strict=True)))
                for along_axes in itertools.product(_OPERATORS[name].ways, repeat=len(self.mesh.shape))
            ]
            for name, *_ in self.steps
        ]
        for params, calls in itertools.product(itertools.product(*stored), itertools.product(*ways)):
            made = dict(enumerate([*params, *(call[-1] for call in calls)]))
            yield wb.plan(self.module(made, [call[:-1] for call in calls]), self.hardware)

    def every_annotation(self):
        """A plan for each way to annotate all the tensors, with the calls left to propagation."""
        for made in itertools.product(*map(self._placements, range(len(self.shapes) + len(self.steps)))):
            yield wb.plan(self.module(dict(enumerate(made))), self.hardware)

    def _placements(self, position):
        every = list(map(wb.Placement, itertools.product([WHOLE, 0, 1], repeat=len(self.mesh.shape))))
        return [dict(self.fixed)[position]] if position in dict(self.fixed) else every


class _Operator(NamedTuple):
    call: object
    ways: list
    """What one mesh axis can split of the operands and the result. They are not read from the factors."""


WHOLE = None
_OPERATORS = {
    "matmul": _Operator(
        R.matmul, [(WHOLE, WHOLE, WHOLE), (0, WHOLE, 0), (WHOLE, 1, 1), (1, 0, WHOLE), (1, 0, 0), (1, 0, 1)]
    ),
    "add": _Operator(R.add, [(WHOLE, WHOLE, WHOLE), (0, 0, 0), (1, 1, 1)]),
    "relu": _Operator(R.nn.relu, [(WHOLE, WHOLE), (0, 0), (1, 1)]),
    "softmax": _Operator(lambda x: R.nn.softmax(x, 1), [(WHOLE, WHOLE), (0, 0), (1, 1)]),
    "cumsum": _Operator(lambda x: R.cumsum(x, 0), [(WHOLE, WHOLE), (1, 1)]),
    "transpose": _Operator(R.permute_dims, [(WHOLE, WHOLE), (0, 1), (1, 0)]),
    "sum": _Operator(
        lambda x: R.sum(x, [0], keepdims=True), [(WHOLE, WHOLE), (1, 1), (0, WHOLE), (0, 0), (0, 1)]
    ),
}


def draw_small(seed):
    rng = random.Random(seed)
    shape = rng.choice([(2,), (3,), (4,), (4,), (8,), (2, 2), (2, 3)])
    sizes = [6, 48, 250, 384, 768, 1536]
    shapes, steps = [(rng.choice(sizes), rng.choice(sizes))], []
    made, most = {"p0": shapes[0]}, 5 if len(shape) == 1 else 3
    while len(made) < most:
        last, (rows, columns) = list(made.items())[-1]
        name = rng.choice(["matmul", "matmul", *_OPERATORS])
        operands, result = [last], (rows, columns)
        if name == "matmul":
            if len(made) + 2 > most:
                continue
            operands.append(f"p{len(shapes)}")
            shapes.append((columns, rng.choice(sizes)))
            made[operands[1]], result = shapes[-1], (rows, shapes[-1][1])
        elif name == "add":
            operands.append(rng.choice([each for each in made if made[each] == result]))
        elif name in ("transpose", "sum"):
            result = (columns, rows) if name == "transpose" else (1, columns)
        made[f"v{len(steps)}"] = result
        steps.append((name, *operands))
    order = [*(f"p{n}" for n in range(len(shapes))), *(f"v{n}" for n in range(len(steps)))]
    steps = tuple((name, *map(order.index, operands)) for name, *operands in steps)
    small = Small(wb.DeviceMesh(shape, range(math.prod(shape))), rng.choice(HARDWARE), tuple(shapes), steps)
    if rng.random() < 0.5:
        dims, position = [rng.choice([None, 0, 1]) for _ in shape], rng.randrange(len(order))
        if position >= len(shapes) and steps[position - len(shapes)][0] in ("matmul", "sum"):
            dims = [
                dim or 0 for dim in dims
            ]  # the plan may skip a replicated sum, which the search never does
        small = replace(small, fixed=((position, wb.Placement(dims)),))
    return replace(small, dtype="float16") if seed % 4 == 0 else small


def frontier(plans):
    """Those than which none is both as lean and faster, leanest first."""
    best = []
    for plan in sorted(plans, key=lambda plan: (plan.peak_bytes, plan.seconds)):
        if not best or plan.seconds < best[-1].seconds * (1 - 1e-9):
            best.append(plan)
    return best
