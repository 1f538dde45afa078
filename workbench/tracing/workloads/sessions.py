"""Making up a session for a stateful model: create its caches, fill them, and then read them.

Functions are told apart by their signatures. One that returns objects and takes none may create state, and
one that takes objects is a forward pass, whose first tensor holds the tokens.
"""

import copy
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any, NamedTuple

from workbench.analysis import subexpressions
from workbench.analysis.usage import callees
from workbench.errors import UnsupportedError
from workbench.ir import OBJECT, Call, ExternFunc, Function, ShapeExpr, leaves, tensor_of
from workbench.ir.dtypes import is_float
from workbench.ops.calls import packed_callee
from workbench.ops.vm import CREATE_PAGED_CACHE
from workbench.runtime.builtins import SequenceState, states_in
from workbench.symbolic import Dim, Symbol, evaluate, symbols_in
from workbench.tracing.workloads.calls import Made, Session, Turn, Unavailable, Workload, flattened, frozen
from workbench.tracing.workloads.request import entry_points
from workbench.tracing.workloads.synthesis.sizes import Sizes, SizeSpace, distinct, whole_tiles
from workbench.tracing.workloads.synthesis.synthesizer import parameter_types
from workbench.tracing.workloads.trees import Path, typed_paths
from workbench.tracing.workloads.trials import NoInputs, Trials, first_suitable

_PAGE_SIZE = 16
"""TVM's attention kernels are written for pages of this many tokens."""
_SEQUENCES, _SHORT, _LONGEST = 3, 5, 35
_ROOM = 32
"""A cache is made with room for this many of the longest forward passes."""
_LONG_BUDGET = 2**22
"""The stores that the first forward pass may make, so as to fill more than one page and one tile."""


class _Creation(NamedTuple):
    turn: Turn
    objects: list[Any]


def sessions(trials: Trials, names: Sequence[str]) -> dict[str, Workload]:
    """The workload of each of these functions that creates or uses state. Those of one model share theirs."""
    module = trials.module
    users = [name for name in names if _object_paths(module[name])]
    makers = [name for name in entry_points(module) if _may_create(module[name]) and (users or name in names)]
    creations = [made for name in makers if (made := _creation(trials, name))]
    found: dict[str, Workload] = {}
    # A hybrid model takes both a cache for its attention and the state of its recurrent layers.
    for group in (*permutations(creations, 1), *permutations(creations, 2)):
        objects = [each for creation in group for each in creation.objects]
        waiting = (name for name in users if not isinstance(found.get(name), Session))
        fitting = [name for name in waiting if len(_object_paths(module[name])) == len(objects)]
        built = _SessionBuilder(trials, [creation.turn for creation in group], objects).workloads(fitting)
        # If it fails with every kind of state, the first reason is given.
        found |= {
            name: each for name, each in built.items() if name not in found or isinstance(each, Session)
        }
    for turn, _ in creations:
        found.setdefault(turn.function, Session((), [turn], trials.stages))
    return {name: found[name] for name in names if name in found}


def arguments_from_cache(trials: Trials, kernel: str) -> tuple[Any, ...] | None:
    """For a kernel that belongs to a cache, arguments such as the cache would give it."""
    module = trials.module
    for name in entry_points(module):
        if (
            _may_create(module[name])
            and kernel in callees(module[name])
            and (made := _creation(trials, name))
        ):
            for state in states_in(made.objects):
                if args := state.sample_arguments(kernel):
                    return args
    return None


def _object_paths(function: Any) -> list[Path]:
    types = parameter_types(function) if isinstance(function, Function) else []
    return [path for path, struct_info in typed_paths(types) if struct_info == OBJECT]


def _may_create(function: Any) -> bool:
    returns_object = isinstance(function, Function) and OBJECT in leaves(function.ret_struct_info)
    return returns_object and not _object_paths(function)


def _creation(trials: Trials, name: str) -> _Creation | None:
    """A call of `name`, if that gives state. The effects of a model with no cache are all None."""
    space, longest = trials.space(name), max([_LONGEST, *trials.sizes.values()])
    config = (max([_SEQUENCES, *trials.sizes.values()]), _ROOM * longest, _ROOM * longest, _PAGE_SIZE, 0)
    sizes = dict(zip(_configured_by(trials.module[name]) or space.scalars, config, strict=False))
    candidates = trials.candidates(name, [space.settled(space.cycling([_SHORT]) | sizes), *space.small()])
    try:
        args = first_suitable(name, candidates, lambda args: frozen(trials.call(name, args)))
        objects = flattened(trials.call(name, args))
    except UnsupportedError:  # it is then checked as any other function, which reports this
        return None
    is_state = states_in(objects) or all(each is None for each in objects)
    return _Creation(Turn(name, args), objects) if is_state else None


def _configured_by(function: Function) -> Sequence[Any]:
    """The sizes that a paged cache is created with: sequences, tokens, chunk, page, and whether it slides."""
    for part in subexpressions(function):
        if isinstance(part, Call) and packed_callee(part) == CREATE_PAGED_CACHE:
            config = next(arg for arg in part.args if not isinstance(arg, ExternFunc))
            return config.values if isinstance(config, ShapeExpr) else ()
    return ()


class _Tokens(NamedTuple):
    """How many tokens a forward pass takes."""

    batch: Dim = 1
    length: Dim = 1
    packed: Symbol | None = None
    """How many sequences lie end to end in one row, if a list of integers has an entry for each."""

    @classmethod
    def of(cls, function: Function) -> "_Tokens":
        tensors = (tensor_of(struct_info) for _, struct_info in typed_paths(parameter_types(function)))
        typed = [
            (tensor.dims, is_float(tensor.dtype or "float32")) for tensor in tensors if tensor and tensor.dims
        ]
        if not typed:
            return cls()
        # Token ids are (batch, length) or (length,), and embeddings have one more axis.
        (dims, is_embedded), *others = typed
        batch, length = (1, 1, *dims[: len(dims) - is_embedded][:2])[-2:]
        counts = (dims[0] for dims, holds_floats in others if len(dims) == 1 and not holds_floats)
        return cls(
            batch, length, next((x for x in counts if isinstance(x, Symbol) and x is not length), None)
        )

    @property
    def is_decoding(self) -> bool:
        return isinstance(self.length, int) and self.length == 1


class _SessionBuilder:
    """Adds one forward pass after another, trying each on a copy of the state that the last one left."""

    def __init__(self, trials: Trials, creators: Sequence[Turn], objects: Sequence[Any]) -> None:
        self._trials, self._creators, self._objects = trials, creators, objects
        self._turns: list[Turn] = []

    def workloads(self, names: Sequence[str]) -> dict[str, Workload]:
        """Prefills come first, so that the others have a cache to read."""
        module, found = self._trials.module, dict[str, Workload]()
        for name in sorted(names, key=lambda name: (_Tokens.of(module[name]).is_decoding, name)):
            try:
                for length in self._lengths(name):
                    if unsupported := self._add(name, length):
                        # By itself, so that what it lacks leaves the other functions checked.
                        found[name] = self._session(*self._turns, unsupported)
                        break
            except NoInputs as error:
                found[name] = Unavailable(name, error.message)
        if self._turns:
            session = self._session(*self._turns)
            found |= {turn.function: session for turn in (*self._creators, *self._turns)}
        return found

    def _session(self, *turns: Turn) -> Session:
        return Session(self._creators, turns, self._trials.stages)

    def _lengths(self, name: str) -> list[int]:
        """The first pass runs again so that it reads a cache too: on whole tiles, and on one token."""
        free = self._trials.space(name).free
        varies = any(symbol in free for symbol in symbols_in(_Tokens.of(self._trials.module[name]).length))
        if self._turns:
            return [_SHORT, 1] if varies else [_SHORT]
        found = self._trials.largest(name, lambda length: next(self._sizes(name, length)), _LONG_BUDGET)
        long = min(found or _SHORT, _LONGEST)
        return [long, whole_tiles(long), 1] if varies else [long, _SHORT]

    def _add(self, name: str, length: int) -> Turn | None:
        """Returns the call, without adding it, if it reaches something that cannot be run here."""
        after: dict[int, Sequence[Any]] = {}

        def take(turn: Turn) -> Any:
            objects = copy.deepcopy(self._objects)
            result = frozen(turn.take(self._trials.call, objects))
            after[id(turn)] = objects
            return result

        turn = first_suitable(name, self._candidates(name, length), take)
        if id(turn) not in after:
            return turn
        self._objects = after[id(turn)]
        self._turns.append(turn)
        return None

    def _candidates(self, name: str, length: int) -> Iterator[Turn]:
        function = self._trials.module[name]
        tokens = _Tokens.of(function)
        made = {path: Made(index) for index, path in enumerate(_object_paths(function))}
        for sizes in distinct(each for n in (length, _SHORT, 2, 1) for each in self._sizes(name, n)):
            for args in self._trials.candidates(name, [sizes], len(self._turns), made):
                yield Turn(name, args, self._batch(tokens, sizes))

    def _sizes(self, name: str, length: int) -> Iterator[Sizes]:
        """The other sizes may be the length so far, with or without the new tokens, or unrelated to it."""
        space, tokens = self._trials.space(name), _Tokens.of(self._trials.module[name])
        own = dict.fromkeys(symbols_in(tokens.batch), _SEQUENCES)
        own |= dict.fromkeys(symbols_in(tokens.length), length)
        usual = space.settled(dict.fromkeys((*space.axes, *space.scalars), _SEQUENCES) | own)
        past = sum(turn.batch[0] for turn in self._turns)
        total = past + int(evaluate(tokens.length, usual))
        others = [symbol for symbol in usual if symbol not in own]
        bound, other_names = self._trials.bound(name).sizes, {symbol.name for symbol in others}
        # What the user fixed cannot be the total of every pass, so it gives way if it does not fit.
        loose = {key: size for key, size in space.fixed.items() if key in bound or key not in other_names}
        for each in (space, SizeSpace(space.axes, space.scalars, loose, space.attrs)):
            for history in (total, past):
                for symbols in (space.scalars, others):
                    yield each.settled(usual | {symbol: history for symbol in symbols if symbol not in own})
        yield usual

    def _batch(self, tokens: _Tokens, sizes: Sizes) -> tuple[int, ...]:
        rows, length = (int(evaluate(size, sizes)) for size in (tokens.batch, tokens.length))
        has_sequences = any(isinstance(each, SequenceState) for each in self._objects)
        if has_sequences and rows == 1 and tokens.packed is not None:
            parts = min(sizes[tokens.packed], length)
            return tuple(len(range(start, length, parts)) for start in range(parts))
        return (length,) * rows
