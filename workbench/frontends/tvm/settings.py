"""The target and the `PassContext` that one of TVM's passes runs under."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import tvm

from workbench.transform import PassContext

_DEFAULT_LEVEL = PassContext().opt_level


@dataclass(frozen=True, slots=True)
class Settings:
    target: Any
    """TVM's current `Target`, or None."""
    opt_level: int
    required_pass: frozenset[str]
    disabled_pass: frozenset[str]
    config: Mapping[str, Any]

    @classmethod
    def of_tvm(cls) -> Self:
        context = tvm.transform.PassContext.current()
        required, disabled = (
            frozenset(map(str, each)) for each in (context.required_pass, context.disabled_pass)
        )
        config = {str(key): value for key, value in context.config.items()}
        return cls(tvm.target.Target.current(allow_none=True), context.opt_level, required, disabled, config)

    def under(self, context: PassContext) -> Self:
        """With whatever the workbench's own context sets, since one pipeline may hold passes of both."""
        known = tvm.transform.PassContext.list_configs() if context.config else {}
        return replace(
            self,
            opt_level=self.opt_level if context.opt_level == _DEFAULT_LEVEL else context.opt_level,
            required_pass=self.required_pass | context.required_pass,
            disabled_pass=self.disabled_pass | context.disabled_pass,
            config={**self.config, **{key: value for key, value in context.config.items() if key in known}},
        )

    @contextmanager
    def entered(self, instruments: Sequence[Any] = ()) -> Iterator[None]:
        """Makes these TVM's current settings. The user's instruments stay, and `instruments` join them."""
        with ExitStack() as scopes:
            if self.target is not None:
                scopes.enter_context(self.target)
            # A new context makes the user's instruments start and finish again, so it is the last resort.
            if instruments or replace(self.of_tvm(), target=self.target) != self:
                watching = [*tvm.transform.PassContext.current().instruments, *instruments]
                options = self.opt_level, self.required_pass, self.disabled_pass, watching, dict(self.config)
                scopes.enter_context(tvm.transform.PassContext(*options))
            yield
