"""The parts of a trace's verdict, which `tracing.checking` puts together.

runs, comparison       One workload on one stage, and whether two such runs agree.
poison, widening       Ways to run a stage that expose unwritten memory, and that tell logic from rounding.
kernel_cache           Kernel calls that the stages share.
accumulators, precision   What a step does to the precision of sums, and of everything else.
locating               The binding, kernel and buffer at which a step went wrong.
coverage               What the runs did not reach.
"""
