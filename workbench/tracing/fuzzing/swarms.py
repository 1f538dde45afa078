"""Swarm testing: each program draws on a few operators, sizes and dtypes, and leaves out all the others.

A pass often matches two or three operators in a row, on sizes that happen to agree. A program that could
hold anything almost never has that pattern, and one that holds little else has it many times.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from workbench.ops import Operator
from workbench.symbolic import Dim, Symbol

SYMBOLS = {Symbol.named("n"): 5, Symbol.named("m"): 7}
"""The symbolic sizes and their values. No small fixed size equals one, so a call seldom fits by chance."""

_STAPLES = ("add", "multiply", "matmul", "permute_dims", "reshape", "concat")
_FREQUENT = (
    *("subtract", "divide", "negative", "exp", "astype", "sum", "mean"),
    *("split", "take", "strided_slice", "expand_dims", "squeeze", "broadcast_to"),
    *("nn.relu", "nn.softmax"),
)
_ON_IMAGES = ("nn.conv2d", "nn.batch_norm", "nn.max_pool2d", "nn.relu", "add")
"""Models are mostly made of these three groups, so they are what most passes look for."""
_DTYPES = {"float32": 28, "float16": 3, "float64": 2, "int32": 3, "int64": 2, "int8": 1, "uint8": 1}


@dataclass(frozen=True, slots=True)
class Swarm:
    """What one program is made of. A choice that is listed twice is twice as likely."""

    operators: Sequence[Operator]
    sizes: Sequence[Dim]
    rank: int
    dtype: str
    constants: float
    """The share of new operands that are constants, and not parameters."""
    defaults: float
    """The share of optional arguments that are left out."""

    @classmethod
    def draw(cls, random: Random, operators: Sequence[Operator], breadth: float) -> "Swarm":
        """`breadth` is the chance that it is not made of the operators that models use most."""
        fixed: list[Dim] = [*random.sample([2, 3, 4], random.choice([1, 1, 2, 3]))]
        symbolic = list(SYMBOLS)[: random.choice([0, 0, 0, 1, 1, 2])]
        rank = random.choice([1, 2, 2, 2, 2, 3, 3, 4, 4])
        fixed += [6] * (rank == 4 and random.random() < 0.5)  # room for a dilated window
        return cls(
            (_any_of if random.random() < breadth else _common_of)(operators, rank, random),
            sizes=[*fixed * 2, *symbolic, *[1] * (random.random() < 0.3)],
            rank=rank,
            dtype=random.choices(list(_DTYPES), list(_DTYPES.values()))[0],
            constants=random.choice([0, 0.2, 0.5, 0.95]),
            defaults=random.choice([0.2, 0.5, 0.85]),
        )


def _common_of(operators: Sequence[Operator], rank: int, random: Random) -> Sequence[Operator]:
    staples, frequent, on_images = (
        [op for op in operators if op.name in names] for names in (_STAPLES, _FREQUENT, _ON_IMAGES)
    )
    if len(staples) < len(_STAPLES):  # the user has chosen the operators
        return operators
    if rank == 4 and random.random() < 0.7:
        return [*on_images * 2, *random.sample(staples + frequent, 2)]
    many, few = random.choice([(6, 1), (6, 4), (4, 8), (2, 3)])
    return random.sample(staples, many) + random.sample(frequent, min(few, len(frequent)))


def _any_of(operators: Sequence[Operator], rank: int, random: Random) -> Sequence[Operator]:
    if random.random() < 0.4:
        return random.sample(operators, min(len(operators), 24))
    # The operators of one family undo or absorb each other, as `exp` does `log`.
    family = random.choice(operators).implementation.__module__
    relatives = [op for op in operators if op.implementation.__module__ == family]
    common = _common_of(operators, rank, random)
    return [*relatives, *random.sample(common, min(len(common), 3))]
