"""Real torch bugs, and healthy programs. `make corpus` runs them all; `make test` runs a spread."""

import pytest
from support import CASES, TORCH, pinned

RELEASES = ("2.9.1", "2.11.0", "2.12.1", "2.13.0", "2.16.0")
# For each release: F the bug shows, . it does not, e eager fails too. Then the kind, and the stage.
BUGS = {
    "acosh_double_vector_inf": ("FFFFF", "mismatch", "comparison"),
    "area_upsample_dynamic_lowering": ("FFFF.", "exception", "inductor_lowering"),
    "argmax_in_larger_graph": ("FFFF.", "mismatch", "comparison"),
    "attention_then_fft_stride_assert": ("FF...", "exception", "runtime"),
    "avg_pool_ceil_mode_wrong_grad": ("FFFFF", "mismatch", "comparison"),
    "backward_mutates_saved_output_partitioner": ("FFFFF", "exception", "partitioner"),
    "changed_buffer_recomputed_wrong_grad": ("FFFFF", "mismatch", "comparison"),
    "conv_ifft_stride_assert": ("FF...", "exception", "runtime"),
    "cummin_empty_lowering_assert": ("FFFFe", "exception", "inductor_lowering"),
    "decode_mask_closure_cpp_error": ("FFF..", "exception", "cpp_compile"),
    "depthwise_conv1d_len1_stride_assert": ("F....", "exception", "runtime"),
    "floor_divide_int_min_sigfpe": ("eFF..", "signal", "runtime"),
    "fold_permuted_patches_heap_abort": ("..FF.", "signal mismatch", "runtime"),
    "index_put_accumulate_scalar_index_assert": ("FFFF.", "exception", "inductor_codegen"),
    "int8_bmm_becomes_int64": ("FFFF.", "mismatch", "comparison"),
    "int_softmax_eager_rejects": ("FFFFF", "missing_error", "comparison"),
    "lerp_bool_endpoints_decomp_error": ("..FFF", "exception", "decomposition"),
    "softmax_indexed_mask_keyerror": ("FFFF.", "exception", "inductor_codegen"),
    "strided_slice_assign_vecmask_cpp_error": ("FF...", "exception", "cpp_compile"),
    "tiled_reduction_tail_store_overflow": ("FFFFF", "signal mismatch", "runtime"),
    "transposed_argmin_wrong_index": ("FFFF.", "mismatch", "comparison"),
    "uint8_min_returns_zero": ("FFFFF", "mismatch", "comparison"),
}
AVX2_ONLY = ("strided_slice_assign_vecmask_cpp_error",)
SPREAD = ("floor", "int8", "int_softmax", "bf16", "dropout", "tied", "views")
HEALTHY = sorted(path.stem for path in (CASES / "healthy").glob("*.py"))


def case(name, *rest):
    quick = name.startswith(SPREAD) and not any(rest)
    return pytest.param(name, *rest, marks=[] if quick else [pytest.mark.long])


@pytest.mark.skipif(TORCH not in RELEASES, reason="the right answers are known for some releases only")
@pytest.mark.parametrize("name", [case(name) for name in BUGS])
def test_a_real_bug(verdict, name):
    shows, kinds, stage = BUGS[name]
    found = verdict(CASES / "cpu" / f"{name}.py")
    if name in AVX2_ONLY and found.request.place.environment.vector_isa != "AVX2":
        pytest.skip("the bug needs AVX2")
    assert found.trial.status == {"F": "fail", ".": "pass", "e": "invalid"}[shows[RELEASES.index(TORCH)]], found.trial
    if found.failure:
        assert found.trial.kind in kinds.split() and found.failure.stage == stage


@pinned
def test_a_write_past_the_end_of_a_buffer_shows_at_once(first_verdict):
    failure = first_verdict(CASES / "cpu" / "fold_permuted_patches_heap_abort.py").failure
    assert "past the end of a buffer" in failure.message


@pytest.mark.parametrize(("name", "seed"), [case(name, seed) for name in HEALTHY for seed in range(5)])
def test_a_healthy_program(verdict, name, seed):
    trial = verdict(CASES / "healthy" / f"{name}.py", seed=seed).trial
    assert trial.status == "pass", trial
