"""Making up arguments that suit their use.

Each parameter is followed through the program, as an abstract interpretation that ignores which element is
which. Operators are read as the loop nests that they declare, so a model has the same inputs in every form.

terms           What each value is in terms of the inputs, and what each operation demands of its operands.
propagation     Pushing those demands back to the inputs.
kernel_flow     The abstract interpretation of a kernel.
function_flow   The abstract interpretation of a Relax function.
sizes, samples  Candidates for the symbolic sizes, and random arrays from a domain.
extremes        Large values, rows of one sign, zeros, ties and the program's own thresholds.
synthesizer     The arguments of a function, from all of those.
"""
