"""What is known of TVM's intrinsics without running them: their names, result types and purity.

An intrinsic that is missing here is still kept. It is assumed to have effects.
"""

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
    **_each("handle", "address_of tvm_access_ptr ptr_byte_offset handle_add_byte_offset lookup_param"),
    **_each("handle", "tvm_stack_alloca tvm_stack_make_shape tvm_stack_make_array anylist_getitem"),
    **_each("handle", "TVMBackendAllocWorkspace"),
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

NAMESPACES = ("cuda", "metal", "nki", "nvshmem", "ptx", "ptx_legacy", "s_tir", "tirx", "webgpu")
"""The groups of intrinsics, as in `T.cuda.__activemask()`. TVM prints one with no short name in `T.tirx`."""
