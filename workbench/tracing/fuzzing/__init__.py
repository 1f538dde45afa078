"""Fuzzing: trying a pass on generated programs.

swarms                 The few operators, sizes and dtypes that one program is made of.
parameters, arguments  Guessing an argument from what its parameter is declared as.
recipes, validity      Which guesses have worked for an operator, and what counts as working.
calls                  Drawing a valid call of any operator.
graphs, generator      Straight-line programs with their values: growing one, and varying one.
programs               Writing such a program as a module, with blocks, branches and functions.
corpus                 The programs that a pass has changed, and variations on them.
search, checking       `wb.check_pass`.
"""

from workbench.tracing.fuzzing.checking import check_pass
from workbench.tracing.fuzzing.programs import FEATURES, Program, random_program

__all__ = ["FEATURES", "Program", "check_pass", "random_program"]
