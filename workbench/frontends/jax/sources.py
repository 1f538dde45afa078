"""Where an equation came from: the user's line, and the variable that the line assigns."""

import os
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import CodeType, FrameType
from typing import Any, cast

import jax

import workbench
from workbench.builder.site import assigned_name, location_of
from workbench.errors import Location

_OURS = os.path.dirname(workbench.__file__) + os.sep
_JAX = os.path.dirname(jax.__file__) + os.sep
_PYTHON = (sysconfig.get_path("stdlib"), "<frozen ")


@dataclass(frozen=True)
class Frame:
    """A frame that JAX recorded. It has what `builder.site` reads of a live one."""

    stack: Sequence[tuple[CodeType, int]]
    """The code and the offset in it, for this frame and then its callers."""

    @property
    def f_code(self) -> CodeType:
        return self.stack[0][0]

    @property
    def f_lasti(self) -> int:
        return self.stack[0][1]

    @property
    def f_lineno(self) -> int:
        return self.f_code.co_firstlineno

    @property
    def f_back(self) -> "Frame | None":
        """The caller, unless that is a library, whose variables mean nothing to the user."""
        return Frame(self.stack[1:]) if self.stack[1:] and _is_users(self.stack[1][0]) else None

    @cached_property
    def location(self) -> Location:
        return location_of(cast(FrameType, self))

    @property
    def variable(self) -> str:
        return assigned_name(cast(FrameType, self))

    def is_at(self, other: "Frame | None") -> bool:
        return other is not None and self.f_code is other.f_code and self.f_lasti == other.f_lasti


def frame_of(eqn: Any) -> Frame | None:
    recorded = eqn.source_info.traceback
    return _users(list(zip(*recorded.raw_frames(), strict=True))) if recorded else None


def location_of_error(error: Exception) -> Location | None:
    stack, entry = [], error.__traceback__
    while entry:
        stack.append((entry.tb_frame.f_code, entry.tb_lasti))
        entry = entry.tb_next
    frame = _users(stack[::-1])
    return frame.location if frame else None


def is_jax_function(jaxpr: Any) -> bool:
    """JAX traces `jnp.where` and the like once, so the lines inside them are those of some earlier call."""
    return _JAX in (jaxpr.debug_info.func_src_info or _JAX)


def _users(stack: Sequence[tuple[CodeType, int]]) -> Frame | None:
    """The innermost frame of the user's own files, or else of a library such as Flax, up to the importer."""
    in_library = None
    for depth, (code, _) in enumerate(stack):
        if code.co_filename.startswith(_OURS):
            break
        if _is_users(code):
            return Frame(stack[depth:])
        if in_library is None and _is_installed(code) and not code.co_filename.startswith(_JAX):
            in_library = Frame(stack[depth:])
    return in_library


def _is_users(code: CodeType) -> bool:
    return not _is_installed(code) and not code.co_filename.startswith((_JAX, _OURS, *_PYTHON))


def _is_installed(code: CodeType) -> bool:
    return "site-packages" in code.co_filename or "dist-packages" in code.co_filename
