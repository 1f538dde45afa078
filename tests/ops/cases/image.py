"""Resizing and grid sampling."""

import itertools
from collections.abc import Iterator

import numpy as np
from ops.formulas import catmull_rom_resize, linear_resize
from ops.harness import ALL, FLOATS, FULL_SWEEP, Case, case, data, given, refusal, sample, seeded

MODES = (
    "half_pixel",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)
ROUNDINGS = ("", "round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
METHODS = [
    *({"method": "nearest_neighbor", "rounding_method": rounding} for rounding in ROUNDINGS),
    {"method": "linear"},
    {"method": "cubic"},
    {"method": "cubic", "cubic_alpha": -0.5, "cubic_exclude": 1},
]
NO_WIDER_THAN_TVM = ("float32", "float16", "bfloat16")
"""TVM interpolates in float32, whatever the data."""
IMAGE = data(2, 4, 3, 5)


def resizes(rank: int, count: int) -> Iterator[Case]:
    name = f"image.resize{rank}d"
    methods = METHODS if rank == 2 else METHODS[:-1]  # in a volume, TVM gives D the weights of W
    for mode, method in sample(list(itertools.product(MODES, methods)), count, name):
        random = seeded(f"{name}{mode}{method}")
        old, new = (random.integers(2, 10, rank).tolist() for _ in range(2))
        crop = {"roi": [-0.125, 0.25, 0.0][:rank] + [0.75, 1.125, 1.0][:rank], "extrapolation_value": 7.0}
        extras = crop if mode == "tf_crop_and_resize" else {}
        yield case(
            name,
            data(2, 2, *old),
            new,
            coordinate_transformation_mode=mode,
            dtypes=NO_WIDER_THAN_TVM,
            **method,
            **extras,
        )


def samplings() -> Iterator[Case]:
    choices = itertools.product(
        ("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"), (False, True)
    )
    # TVM takes many seconds to build a reflection, unless it reads few pixels.
    affordable = [choice for choice in choices if FULL_SWEEP or choice[:2] != ("bicubic", "reflection")]
    for method, padding, aligned in sample(affordable, 6, "grid_sample"):
        options = {"method": method, "padding_mode": padding, "align_corners": aligned, "tolerance": 1e-4}
        options["dtypes"] = ["float32"] if padding == "reflection" else FLOATS
        yield case("image.grid_sample", IMAGE, data(2, 2, 4, 6, low=-3, high=3), **options)
        if method != "bicubic" and (FULL_SWEEP or (method, padding) != ("bilinear", "reflection")):
            volume, grid = data(2, 1, 3, 4, 5), data(2, 3, 2, 4, 3, low=-1.5, high=1.5)
            yield case("image.grid_sample", volume, grid, layout="NCDHW", **options)


CORNERS = given([[[[-1, 1]], [[-1, 1]]]])

CASES = [
    *resizes(2, 14),
    *resizes(3, 3),
    case("image.resize2d", IMAGE, 6, layout="NHWC", dtypes=["float32"]),
    case("image.resize2d", data(2, 2, 3, 3, 4), [6], layout="NCHW4c", dtypes=["float32"]),
    case("image.resize2d", IMAGE, (7, 2), reference=lambda x: linear_resize(x, (7, 2))),
    case("image.resize3d", data(2, 1, 3, 4, 5), 3, reference=lambda x: linear_resize(x, (3, 3, 3))),
    case(
        "image.resize2d",
        IMAGE,
        (6, 10),
        out_dtype="float32",
        dtypes=["int8"],
        reference=lambda x: linear_resize(x, (6, 10)),
    ),
    case("image.resize2d", data(2, 2, 2, 2, low=0, high=255), 4, dtypes=["uint8"]),
    case(
        "image.resize2d",
        IMAGE,
        (6, 5),
        method="nearest_neighbor",
        dtypes=ALL,
        reference=lambda x: x.repeat(2, 2),
    ),
    case(
        "image.resize2d",
        given([[[[0, 0, 255, 255]]]]),
        (1, 8),
        method="cubic",
        dtypes=["uint8"],
        reference=lambda _: np.array([[[[0, 0, 0, 57, 197, 255, 255, 255]]]]),
    ),
    case(
        "image.resize2d",
        IMAGE,
        1,
        coordinate_transformation_mode="align_corners",
        reference=lambda x: x[..., :1, :1],
    ),
    case("image.resize2d", IMAGE, 1, coordinate_transformation_mode="pytorch_half_pixel", dtypes=["float32"]),
    case(
        "image.resize2d",
        data(1, 1, 1, 300),
        (1, 12300),
        method="nearest_neighbor",
        coordinate_transformation_mode="asymmetric",
        rounding_method="floor",
        dtypes=["float32"],
    ),
    case(
        "image.resize3d",
        data(2, 1, 3, 4, 5),
        (5, 3, 7),
        method="cubic",
        cubic_alpha=-0.5,
        cubic_exclude=1,
        reference=lambda x: catmull_rom_resize(x, (5, 3, 7)),
    ),
    case(
        "image.resize2d",
        given(np.full((1, 1, 3, 3), 255)),
        (7, 11),
        dtypes=["uint8"],
        reference=lambda _: np.full((1, 1, 7, 11), 255),
    ),
    *samplings(),
    case(
        "image.grid_sample",
        data(1, 3, 5, 4),
        CORNERS,
        layout="NHWC",
        align_corners=True,
        reference=lambda x, _: x[:, None, [0, -1], [0, -1]],
    ),
    *(
        # TVM's steps fall short of the far corner by 1e-7.
        case("image.affine_grid", data(2, len(size), len(size) + 1), size, aligned, tolerance=1e-6)
        for size in ((4, 5), (2, 4, 5))
        for aligned in (False, True)
    ),
    case("image.affine_grid", data(2, 2, 3), 1, reference=lambda x: x[..., 2, np.newaxis, np.newaxis]),
]

REFUSALS = [
    refusal("image.resize2d", IMAGE, (2, 3, 4), says="must be known to hold 2 sizes"),
    refusal("image.resize3d", IMAGE, 2, says="`a` must have rank 5"),
    refusal("image.resize2d", IMAGE, 2, layout="OIHW", says="not an arrangement"),
    refusal("image.resize2d", IMAGE, 2, method="area", says="'nearest_neighbor'", tvm_accepts=True),
    refusal("image.resize2d", data(1, 1, 0, 2), 2, says="axis H of `a` is empty", tvm_accepts=True),
    refusal("image.affine_grid", data(1, 3, 4), (2, 2), says="dimension 1 of `a` is 3, but must be 2"),
    refusal("image.affine_grid", data(1, 2, 2), (2, 2), says="dimension 2 of `a` is 2, but must be 3"),
    refusal("image.grid_sample", data(2, 4, 3), data(2, 2, 4, 4), says="`a` must have rank 4"),
    refusal(
        "image.grid_sample", IMAGE, data(2, 4, 4, 2), says="a coordinate for each axis", tvm_accepts=True
    ),
    refusal("image.grid_sample", IMAGE, data(1, 2, 4, 4), says="the batch of `a`", tvm_accepts=True),
]
