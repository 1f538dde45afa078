"""Passes that are right on the programs that their author would have tried, and wrong on some others."""

import numpy as np

import workbench as wb
from workbench.script import relax as R

PLANTED = {}


def rewriting(rule, name=None):
    """A pass of `rule(call, *operands)`. An operand that a call made is given as that call."""

    class Rewrite(wb.transform.Mutator):
        def visit_call(self, call):
            def made(operand):
                if isinstance(operand, wb.Tuple):
                    return list(map(made, operand.fields))
                value = self.lookup_binding(operand)
                return value if isinstance(value, wb.Call) else operand

            return rule(call, *map(made, call.args))

    return wb.transform.module_pass(Rewrite, name=name or rule.__name__)()


def planted(rule):
    PLANTED[rule.__name__] = rewriting(rule)
    return rule


def calls(op, *values):
    return all(isinstance(value, wb.Call) and value.op is op for value in values)


@planted
def distribute_over_a_broadcast_sum(call, *args):
    if calls(R.matmul, call) and calls(R.add, args[1]):
        return R.add(*(R.matmul(call.args[0], term, **call.attrs) for term in args[1].args))
    return None


@planted
def reassociate_around_a_vector(call, *args):
    if calls(R.matmul, call, *args[:1]) and not (call.attrs["out_dtype"] or args[0].attrs["out_dtype"]):
        return R.matmul(args[0].args[0], R.matmul(args[0].args[1], call.args[1]))
    return None


@planted
def compose_permutations_backwards(call, *args):
    if calls(R.permute_dims, call, *args[:1]) and call.attrs["axes"] and args[0].attrs["axes"]:
        return R.permute_dims(args[0].args[0], [call.attrs["axes"][axis] for axis in args[0].attrs["axes"]])
    return None


@planted
def drop_a_broadcasting_zero(call, *args):
    if calls(R.add, call) and isinstance(args[1], wb.Constant) and not np.any(args[1].data):
        return call.args[0]
    return None


@planted
def hoist_transposes_over_a_negative_axis(call, *args):
    if calls(R.concat, call) and calls(R.permute_dims, *args[0]) and call.struct_info.ndim == 2:
        inputs, axis = [each.args[0] for each in args[0]], call.attrs["axis"]
        if axis is not None and all(each.attrs["axes"] is None for each in args[0]):
            return R.permute_dims(R.concat(inputs, axis=0 if axis == 1 else 1))
    return None


@planted
def scale_after_a_sum(call, *args):
    if calls(R.sum, call) and calls(R.multiply, args[0]) and args[0].args[1].struct_info.ndim < 2:
        return R.multiply(R.sum(args[0].args[0], **call.attrs), args[0].args[1])
    return None


@planted
def forget_a_convolutions_dilation(call, *args):
    if calls(R.nn.relu, call) and calls(R.nn.conv2d, args[0]):
        return R.nn.relu(R.nn.conv2d(*args[0].args, **{**args[0].attrs, "dilation": 1}))
    return None


@planted
def skip_a_narrowing_cast(call, *args):
    if calls(R.astype, call, *args[:1]):
        return R.astype(args[0].args[0], call.attrs["dtype"])
    return None


@planted
def cancel_flips_of_two_axes(call, *args):
    if calls(R.flip, call, *args[:1]):
        return args[0].args[0]
    return None


@planted
def forget_that_a_scan_is_exclusive(call, *args):
    if calls(R.cumsum, call):
        return R.cumsum(call.args[0], call.attrs["axis"], call.attrs["dtype"])
    return None
