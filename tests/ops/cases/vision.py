"""Object detection."""

import numpy as np
from ops.crashes import CRASHES, guarded
from ops.dialects import Ours
from ops.harness import case, data, given, refusal, seeded
from tvm import relax

import workbench as wb

SINGLE = ("float32",)
"""TVM's kernels for these mix float32 literals with the data, and a rounded coordinate is another box."""

IMAGES = data(2, 3, 6, 7)
REGIONS = given(
    [
        [0, 0.5, 1.25, 4.75, 5.0],
        [1, -3.0, -2.5, 9.0, 11.5],  # larger than the image
        [1, 2.25, 2.25, 2.75, 2.5],  # less than a pixel
        [0, 20.0, 1.0, 24.0, 3.0],  # outside it
    ],
    "float32",
)

_random = seeded("boxes")
_corners = _random.uniform(0, 1, (2, 9, 2))
CORNERS = np.concatenate([_corners, _corners + _random.uniform(0.5, 1.5, (2, 9, 2))], axis=-1)
CORNERS[0, 0] = CORNERS[0, 0, [2, 3, 0, 1]]  # its corners in the other order
_classes, _scores = _random.integers(0, 2, (2, 9, 1)), _random.uniform(-0.1, 1, (2, 9, 1))
DETECTIONS = given(np.concatenate([_classes, _scores, CORNERS], axis=-1))
COUNTS, PLACES = given([9, 7], "int32"), given(np.arange(18).reshape(2, 9)[:, ::-1], "int32")


def suppression(**options):
    return case("vision.non_max_suppression", DETECTIONS, COUNTS, PLACES, dtypes=SINGLE, **options)


def all_classes(output_format, **options):
    limits = given(9, "int64"), given(0.3), given(0.2)
    scores = data(2, 3, 9, low=0, high=1)
    name = "vision.all_class_non_max_suppression"
    return case(name, given(CORNERS), scores, *limits, output_format, dtypes=SINGLE, **options)


PREDICTIONS = data(2, 3, 5), data(2, 20, low=-1, high=1), data(1, 5, 4, low=0, high=1)

SMALL = data(2, 2, 3, 3), given([[0.5, 0.3, 0.2, 1.7, 1.9], [1.5, -0.6, 0.7, 2.8, 1.3]], "float32")


def backward(name, **options):
    """TVM has no such operator, so the reference is the forward operator's central differences."""

    def reference(grad, *operands):
        wide = [x.astype("float64") for x in operands]
        forward = case(f"vision.{name}", *(given(x, "float64") for x in wide), 2, 1.0, **options)
        main = wb.interpret(Ours.module([forward]))["main"]

        def slope(x, at):
            step = np.zeros(x.shape)
            step[at] = 1e-6
            (after,), (before,) = (main(*(y + by if y is x else y for y in wide)) for by in (step, -step))
            return np.sum((after - before) * grad) / 2e-6

        slopes = [np.reshape([slope(x, at) for at in np.ndindex(x.shape)], x.shape) for x in wide]
        return slopes if name == "roi_align" else slopes[0]

    operands = data(2, 2, 2, 2), *SMALL
    return case(f"grad.{name}_backward", *operands, 2, 1.0, dtypes=SINGLE, reference=reference, **options)


CASES = [
    backward("roi_align", sample_ratio=1),
    backward("roi_pool"),
    case("vision.roi_align", IMAGES, REGIONS, 2, 1.0, dtypes=SINGLE),
    case("vision.roi_align", IMAGES, REGIONS, (3, 2), 0.5, sample_ratio=2, aligned=True, dtypes=SINGLE),
    case("vision.roi_align", IMAGES, REGIONS, (2, 3), 1.0, aligned=True, mode="max", dtypes=SINGLE),
    case("vision.roi_align", data(2, 6, 7, 3), REGIONS, 2, 0.75, layout="NHWC", dtypes=SINGLE),
    case("vision.roi_pool", IMAGES, REGIONS, 2, 1.0, dtypes=SINGLE),
    case("vision.roi_pool", IMAGES, REGIONS, (3, 2), 0.5, dtypes=SINGLE),
    case("vision.multibox_transform_loc", *PREDICTIONS),
    case(
        "vision.multibox_transform_loc",
        *PREDICTIONS,
        clip=True,
        threshold=0.25,
        variances=(0.1, 0.2, 0.3, 0.4),
        keep_background=False,
    ),
    case("vision.multibox_transform_loc", *PREDICTIONS, apply_softmax=False),
    case("vision.get_valid_counts", data(2, 9, 6), score_threshold=0.5),
    case("vision.get_valid_counts", data(2, 9, 5), id_index=-1, score_index=0),
    suppression(iou_threshold=0.3),
    suppression(iou_threshold=0.3, return_indices=False, force_suppress=True),
    suppression(iou_threshold=0.4, return_indices=False, invalid_to_bottom=True, top_k=6),
    suppression(id_index=-1, max_output_size=2),
    suppression(soft_nms_sigma=0.25, score_threshold=0.2),
    suppression(soft_nms_sigma=0.5, return_indices=False, max_output_size=4),
    all_classes("onnx", mistyped=True),
    all_classes("tensorflow"),
]

CASES = guarded(CASES, all_class_non_max_suppression=lambda x: not isinstance(x.shape, relax.ShapeExpr))

DIFFERENCES = {
    "vision.all_class_non_max_suppression": dict.fromkeys(
        ("shape variable", "rank only", "unknown rank", "rankless variable"), CRASHES
    )
}

REFUSALS = [
    refusal("vision.roi_align", IMAGES, data(3, 4), 2, 1.0, says="[image, left, top, right, bottom]"),
    refusal("vision.roi_pool", IMAGES, REGIONS, 2, 1.0, "NHWC", says="`layout` must be one of 'NCHW'"),
    refusal("vision.get_valid_counts", data(2, 9, 6), score_index=6, says="score_index is 6"),
    refusal("vision.non_max_suppression", data(2, 9, 5), COUNTS, PLACES, says="coord_start is 2"),
    refusal("vision.multibox_transform_loc", data(2, 3, 4), *PREDICTIONS[1:], says="four numbers for each"),
]
