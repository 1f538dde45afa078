"""What TVM knows about each kind of target, and about the tags that stand for whole targets."""

from collections.abc import Mapping
from typing import Any

from workbench.errors import WorkbenchError

_DEVICE_TYPES = {
    **dict.fromkeys(("llvm", "c", "composite", "cuda_host", "test"), 1),
    **dict.fromkeys(("cuda", "nvptx"), 2),
    "opencl": 4,
    "vulkan": 7,
    "metal": 8,
    "rocm": 10,
    "ext_dev": 12,
    "webgpu": 15,
    "hexagon": 16,
    "trn": 18,
}
_TAG_FAMILIES = {
    "nvidia/": "cuda",
    "apple/": "metal",
    "qcom/adreno-opencl": "opencl",
    "qcom/adreno-vulkan": "vulkan",
    "qcom/hexagon": "hexagon",
    "aws/trn": "trn",
    **dict.fromkeys(("aws/cpu/", "arm/", "riscv/", "raspberry-pi/"), "llvm"),
}

# What TVM adds to a target that does not say otherwise.
_FROM_THE_HOST = ("keys", "mtriple")
_THREADS = {"max_num_threads": 256, "max_threads_per_block": 256, "thread_warp_size": 1}
_KIND_DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "cuda": {"arch": "sm_50", "max_num_threads": 1024, "thread_warp_size": 32},
    "nvptx": {"mcpu": "sm_50", "max_num_threads": 1024, "thread_warp_size": 32},
    "rocm": {**_THREADS, "mcpu": "gfx900", "max_shared_memory_per_block": 65536, "thread_warp_size": 64},
    "metal": {
        **_THREADS,
        "max_function_args": 31,
        "max_shared_memory_per_block": 32768,
        "thread_warp_size": 16,
    },
    "vulkan": {**_THREADS, "supports_float32": True, "supports_int32": True},
    "webgpu": {**_THREADS, "max_shared_memory_per_block": 32768, "supports_subgroups": False},
    "opencl": {
        **_THREADS,
        "image_base_address_alignment": 64,
        "max_function_args": 128,
        "max_shared_memory_per_block": 16384,
        "texture_depth_limit": 2048,
        "texture_spatial_limit": 16384,
    },
}


def default_device_type(kind: str) -> int:
    """DLPack's number for the devices of a kind of target. It counts those it does not list as `ext_dev`."""
    return _DEVICE_TYPES.get(kind, _DEVICE_TYPES["ext_dev"])


def kind_of_tag(tag: str) -> str:
    """The kind of target that a tag such as "nvidia/nvidia-a100" stands for."""
    for family, kind in _TAG_FAMILIES.items():
        if tag.startswith(family):
            return kind
    raise WorkbenchError(
        f'the target tag {tag!r} starts with none of {", ".join(_TAG_FAMILIES)}. Name a kind, such as "llvm".'
    )


def chosen_options(kind: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that tell a target from the others of its kind: those that TVM would not fill in."""
    defaults = {"kind": kind, "tag": "", **_KIND_DEFAULTS.get(kind, {})}
    return {
        key: value
        for key, value in options.items()
        if key not in _FROM_THE_HOST and defaults.get(key) != value
    }
