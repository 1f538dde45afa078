"""What is known of TVM's intrinsics without running them: their names, result types and purity.

An intrinsic that is missing here is still kept. It is assumed to have effects.
"""

import re
from collections.abc import Mapping


def _each(result: str | int, names: str) -> dict[str, str | int]:
    return dict.fromkeys(names.split(), result)


RESULTS: Mapping[str, str | int] = {
    **_each("void", "tvm_storage_sync tvm_thread_allreduce tvm_global_barrier_kinit thread_return"),
    **_each("void", "tvm_fill_fragment tvm_load_matrix_sync tvm_store_matrix_sync"),
    **_each("void", "tvm_mma_sync tvm_bmma_sync masked_store tvm_throw_last_error print_buffer"),
    **_each("void", "cooperative_tensor_fill cooperative_tensor_load cooperative_tensor_store"),
    **_each("void", "cooperative_tensor_multiply_accumulate tvm_kernel_replace_point tvm_tuple"),
    **_each("void", "start_profile_intrinsic end_profile_intrinsic"),
    **_each("void", "make_filled_simdgroup_matrix simdgroup_load simdgroup_store"),
    **_each("void", "simdgroup_multiply_accumulate"),
    **_each("handle", "address_of tvm_access_ptr ptr_byte_offset handle_add_byte_offset lookup_param"),
    **_each("handle", "tvm_stack_alloca tvm_stack_make_shape tvm_stack_make_array anylist_getitem"),
    **_each("handle", "TVMBackendAllocWorkspace tvm_context_id tvm_static_handle nd_mem_alloc_with_scope"),
    **_each("int32", "call_packed call_cpacked call_packed_lowered call_cpacked_lowered call_ffi_kernel"),
    **_each("int32", "tvm_struct_set TVMBackendFreeWorkspace tensormap_encode_tiled anylist_resetitem"),
    **_each("int32", "anylist_setitem_call_packed anylist_setitem_call_cpacked"),
    **_each("int32", "clz dp4a q_multiply_shift q_multiply_shift_per_axis undef vscale"),
    **_each("bool", "assume isnullptr ignore_loop_partition filter"),
    **_each("uint32", "tvm_warp_activemask cuda.__activemask"),
    **_each(0, "call_extern call_pure_extern call_intrin call_llvm_intrin call_llvm_pure_intrin"),
    **_each(0, "type_annotation reinterpret vectorlow vectorhigh vectorcombine"),
    **_each(0, "get_active_lane_mask masked_load fma ldexp selector"),
    **_each(1, "tvm_warp_shuffle tvm_warp_shuffle_up tvm_warp_shuffle_down tvm_warp_shuffle_xor"),
    **_each(1, "cuda.__shfl_sync cuda.__shfl_up_sync cuda.__shfl_down_sync cuda.__shfl_xor_sync"),
    **_each(1, "atomic_add"),
    **_each(3, "tvm_struct_get"),
}
"""The dtype of each result. A number is the position of the argument that names that dtype, or has it."""

PURE = frozenset(
    (
        *("address_of", "tvm_access_ptr", "ptr_byte_offset", "handle_add_byte_offset", "isnullptr"),
        *("call_pure_extern", "call_llvm_pure_intrin", "type_annotation", "reinterpret"),
        *("vectorlow", "vectorhigh", "vectorcombine", "get_active_lane_mask", "vscale", "assume"),
        *("clz", "dp4a", "fma", "ldexp", "q_multiply_shift", "q_multiply_shift_per_axis"),
        *("ignore_loop_partition", "undef"),
    )
)

ONLY_BY_FULL_NAME = ("atomic_add", "nd_mem_alloc_with_scope", "tvm_context_id", "tvm_static_handle")
"""TVM prints these as `T.<name>`, but reads them only through `T.call_intrin`."""

NAMESPACES = ("cuda", "metal", "nki", "nvshmem", "ptx", "ptx_legacy", "s_tir", "tirx", "webgpu")
"""The groups of intrinsics, as in `T.cuda.__activemask()`. TVM prints one with no short name in `T.tirx`."""

NOT_INTRINSICS = frozenset(
    (
        *("Call", "Range", "Reduce", "Tuple", "TensorMap", "ComposeLayout", "Iter", "R", "LetStmt", "void"),
        *("allocate", "allocate_const", "realize", "iter_var", "hint", "ptr", "Ptr", "decl_scalar"),
        *("device_entry", "scope_id", "cluster_id", "cta_id", "cta_id_in_cluster", "cta_id_in_pair"),
        *("warpgroup_id", "warp_id", "warp_id_in_wg", "lane_id", "thread_id", "thread_id_in_wg"),
        *("cluster", "cta", "thread", "tile", "warp", "warpgroup", "wg"),
    )
)
"""What else TVM prints under `T`: types and statements with no node here. A kernel with one stays text."""


def is_intrinsic_name(name: str) -> bool:
    """Whether `T.<name>` can only be an intrinsic. TVM executes the text that it reads, so this matters."""
    first, *members = name.split(".")
    if members and first not in NAMESPACES:
        return False
    is_plain = re.fullmatch(r"[A-Za-z]\w*(\.\w+)*", name, re.ASCII) is not None
    return is_plain and first != "call_kernel" and not any(member.endswith("__") for member in members)


def may_be_intrinsic(name: str) -> bool:
    """Whether an unknown `T.<name>` is no statement, type or dtype, as far as is known."""
    is_dtype = re.match(r"(u?int|b?float)\d", name) is not None
    return is_intrinsic_name(name) and name not in NOT_INTRINSICS and not is_dtype
