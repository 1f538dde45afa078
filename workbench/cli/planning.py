"""`workbench plan`."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import workbench as wb
from workbench.cli.options import add_sizes, loaded_module
from workbench.errors import WorkbenchError
from workbench.file_formats import check_format
from workbench.filesystem import opened

_NOTHING_FITS = 1
_BYTES = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def add_command(commands: Any) -> None:
    plan = commands.add_parser(
        "plan",
        help="predict what a sharding costs, or search for one",
        description="Print the collectives, memory and time of one call of a function. Nothing runs.",
        epilog="Exit status: 0 planned, 1 the search found nothing that fits, 2 bad usage or input.",
    )
    plan.add_argument("file", metavar="FILE", type=Path, help="TVMScript, a saved module, or an ONNX model")
    plan.add_argument("--function", metavar="NAME", default="main", help="default: %(default)s")
    add_sizes(plan)
    plan.add_argument("--hardware", metavar="NAME", help="a real device, such as h100 or tpu-v5p")
    plan.add_argument(
        "--memory", metavar="80GiB", type=_bytes, help="of one device, in place of the hardware's"
    )
    plan.add_argument("--donate", metavar="NAME", action="append", help="a parameter that may be overwritten")
    where = plan.add_mutually_exclusive_group()
    where.add_argument("--mesh", metavar="2x4", type=_mesh_shape, help="for --annotate and --search")
    where.add_argument("--devices", metavar="N", type=int, help="search the meshes of this many devices")
    plan.add_argument(
        "--annotate",
        metavar="NAME=S[0],R",
        type=_annotation,
        action="append",
        default=[],
        help="the placement of the tensors that match a name or a pattern",
    )
    plan.add_argument(
        "--search", action="store_true", help="search for the placements that are not annotated"
    )
    plan.add_argument("--time-limit", metavar="SECONDS", type=float, default=60, help="of the search")
    plan.add_argument("--export", choices=["jax", "torch"], help="print the layouts as code for this library")
    plan.add_argument("--axis-names", metavar="data,model", help="for the exported mesh")
    plan.set_defaults(run=_plan)


def _bytes(text: str) -> float:
    if not (found := _BYTES.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"memory is written as 80GiB or 80GB, not {text!r}")
    number, prefix, is_binary = found.groups()
    unit: int = (1024 if is_binary else 1000) ** " kmgt".index((prefix or " ").lower())
    return float(number) * unit


def _mesh_shape(text: str) -> tuple[int, ...]:
    sizes = [size.strip() for size in re.split("[x,]", text.lower())]
    if not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"a mesh is written as 8 or 2x4, not {text!r}")
    return tuple(map(int, sizes))


def _annotation(text: str) -> tuple[str, str]:
    name, _, placement = (part.strip() for part in text.rpartition("="))
    if not name:
        raise argparse.ArgumentTypeError(f"an annotation is written as 'up=S[1]', not {text!r}")
    return name, placement


def _plan(options: argparse.Namespace) -> int:
    if options.axis_names and not options.export:
        raise WorkbenchError("--axis-names is for --export")
    hardware = wb.Hardware.named(options.hardware) if options.hardware else wb.Hardware()
    hardware = hardware if options.memory is None else hardware.replace(memory=options.memory)
    settings = {"sizes": dict(options.size), "function": options.function, "donate": options.donate}
    module = _module(options.file)
    if options.annotate:
        module = wb.transform.AnnotateSharding(_mesh(options, module), dict(options.annotate))(module)
    if options.search or options.devices is not None:
        meshes = _mesh(options, module) if options.devices is None else options.devices
        if unsized := wb.plan(module, **settings).symbols:
            raise WorkbenchError(f"the best sharding depends on `{unsized[0]}`. Give --size {unsized[0]}=...")
        try:
            module = _searched(module, meshes, hardware=hardware, time_limit=options.time_limit, **settings)
        except wb.DoesNotFitError as error:
            print(error, file=sys.stderr)
            return _NOTHING_FITS
    elif options.mesh and not options.annotate:
        raise WorkbenchError("--mesh needs --annotate or --search, to say what goes where on it")
    plan = wb.plan(module, hardware, **settings)
    if options.export:
        axis_names = options.axis_names and [name.strip() for name in options.axis_names.split(",")]
        print((plan.to_jax if options.export == "jax" else plan.to_torch)(axis_names).code)
    # An export has the standard output to itself, so that it can be redirected to a file of Python.
    print(plan, *_parameter_table(plan), sep="\n", file=sys.stderr if options.export else sys.stdout)
    return 0


def _module(path: Path) -> "wb.IRModule":
    with opened(path) as file:
        is_onnx = check_format(path, file, "saved", "text", "onnx") == "onnx"
    return wb.from_onnx(path, weights="parameters") if is_onnx else loaded_module(path)


def _mesh(options: argparse.Namespace, module: "wb.IRModule") -> "wb.DeviceMesh":
    """One of the module's own meshes is preferred, for its device ids."""
    own = [each for each in module.global_infos.get("mesh", ()) if isinstance(each, wb.DeviceMesh)]
    fitting = [each for each in own if options.mesh in (None, each.shape)]
    if len(fitting) == 1:
        return fitting[0]
    if options.mesh is None:
        raise WorkbenchError(f"give --mesh, since {options.file} has {len(own) or 'no'} meshes of its own")
    return wb.DeviceMesh(options.mesh, range(prod(options.mesh)))


def _searched(module: "wb.IRModule", meshes: "wb.DeviceMesh | int", **settings: Any) -> "wb.IRModule":
    # A warning would name a line of this file, which means nothing to the user.
    with warnings.catch_warnings(record=True) as caught, _standard_output_diverted():
        found = wb.auto_shard(module, meshes, **settings)
    for warning in caught:
        print(f"workbench plan: warning: {warning.message}", file=sys.stderr)
    return found


@contextmanager
def _standard_output_diverted() -> Iterator[None]:
    """HiGHS sometimes prints a line, which would end up in the exported code."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def _parameter_table(plan: "wb.Plan") -> list[str]:
    from workbench.planning.search.candidates import shape_text
    from workbench.planning.text import in_bytes, table

    rows = [
        (
            f"{first} .. {others[-1]}" if others else first,
            shape_text(layout.struct_info.mesh),
            str(layout.struct_info.placement),
            "?" if layout.bytes is None else in_bytes(layout.bytes),
        )
        for layout in plan.layouts
        if layout.role == "parameter" and layout.function == plan.function
        for first, *others in [layout.names]
    ]
    return ["", *table(rows, "parameter", "mesh", "placement", "a device holds")] if rows else []
