"""The Inductor bugs of tests/cases, each fed from the activations `x`. `# fault` marks the lines at fault.

`take(*shape)` gives a new tensor of that shape that depends on the activations.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.nn.attention.flex_attention import flex_attention

CPU, CUDA = {}, {}  # by name


def bug(table, backward=False, dynamic=None):
    def register(function):
        table[function.__name__] = function
        function.backward, function.dynamic = backward, dynamic
        return function

    return register


@bug(CPU)
def acosh_double_vector_inf(plant, x, take):
    big = (take(24).double().abs() + 1) * 1e180
    return big.acosh()  # fault


@bug(CPU, dynamic=True)
def area_upsample_dynamic_lowering(plant, x, take):
    return F.interpolate(x[None, :, :, :4], scale_factor=2, mode="area")  # fault


@bug(CPU)
def argmax_in_larger_graph(plant, x, take):
    h = take(17, 33).sin() * 2
    return h.softmax(-1).sum() + (h.t() + 1).argmax()  # fault


@bug(CPU)
def attention_then_fft_stride_assert(plant, x, take):
    mixed = F.hardswish(take(12, 4, 4).transpose(0, 1))
    return torch.fft.fft(mixed).abs()  # fault


@bug(CPU, backward=True)
def avg_pool_ceil_mode_wrong_grad(plant, x, take):
    return F.avg_pool1d(take(1, 2, 14), 3, 3, ceil_mode=True)  # fault


@bug(CPU)
def conv_ifft_stride_assert(plant, x, take):
    image = F.conv2d(take(2, 3, 4, 4), take(64, 3, 3, 3), padding=1)
    return torch.fft.ifft(image, n=64).real  # fault


@bug(CPU)
def cummin_empty_lowering_assert(plant, x, take):
    low = torch.cummin(take(4)[:0].clone(), -3).values  # fault
    return torch.cat([low, take(3)])


@bug(CPU)
def depthwise_conv1d_len1_stride_assert(plant, x, take):
    return F.conv1d(take(4, 1, 64).transpose(1, 2), take(64, 1, 3), padding=2, groups=64)[..., :1]  # fault


@bug(CPU)
def floor_divide_int_min_sigfpe(plant, x, take):
    number, divisor = plant.lowest, plant.minus_one
    quotient = number // divisor  # fault
    return quotient.sign() * take(1)


@bug(CPU)
def fold_permuted_patches_heap_abort(plant, x, take):
    columns = take(1, 6, 4, 9, 32).transpose(2, 4).reshape(1, 6 * 32 * 9, 4)
    return F.fold(columns, (4, 4), 3, stride=2, padding=1)  # fault


@bug(CPU, backward=True)
def index_put_accumulate_scalar_index_assert(plant, x, take):
    picked = take(5)[plant.indices[0, :1].expand(24)]  # fault
    return picked * torch.arange(24)


@bug(CPU)
def int8_bmm_becomes_int64(plant, x, take):
    left, right = (take(3, 1, 4) * 40).to(torch.int8), (take(3, 4, 5) * 40).to(torch.int8)
    return left @ right  # fault


@bug(CPU)
def softmax_indexed_mask_keyerror(plant, x, take):
    at = torch.arange(12)
    bias = torch.full((12, 12), -1e4)
    bias[at[None, :], at[:, None]] = 0  # fault
    return (take(12, 12) + bias).softmax(-1)  # fault


@bug(CPU)
def strided_slice_assign_vecmask_cpp_error(plant, x, take):
    picked = take(40, 32)[plant.indices]  # fault
    merged = picked[0].clone()
    merged[..., 1::3] = picked[1, ..., 1::3]  # fault
    merged[..., 2::3] = picked[2, ..., 2::3]  # fault
    return merged


@bug(CPU)
def tiled_reduction_tail_store_overflow(plant, x, take):
    image = take(1, 18, 18, 8).permute(0, 3, 1, 2)
    act = 0.5 * image * (1 + torch.erf(image / 2**0.5))  # fault
    right = F.pad(act.permute(3, 2, 1, 0), (0, 0, 0, 10), value=0.25)  # fault
    left = F.pad(act, (0, 0, 0, 0, 0, 10), value=0.25)  # fault
    return (left @ right).sum(0)  # fault


@bug(CPU)
def transposed_argmin_wrong_index(plant, x, take):
    return (take(3, 5).t() * 2).argmin()  # fault


@bug(CPU)
def uint8_min_returns_zero(plant, x, take):
    pixels = (take(40).sigmoid() * 100 + 10).to(torch.uint8)
    return pixels.amin()  # fault


@bug(CPU, dynamic=True)
def decode_mask_closure_cpp_error(plant, x, take):
    seen = x.shape[1]
    keep, keys = x[:1, :, 0] > -100, x[None, :1, :, :16]
    rows, columns = torch.arange(1)[:, None, None, None], torch.arange(seen)[None, None, None, :]
    mask = (columns <= seen - 1) & keep[rows, columns]  # fault
    return F.scaled_dot_product_attention(take(1, 1, 1, 16), keys, keys, attn_mask=mask)  # fault


@bug(CUDA)
def bool_max_index_wrong(plant, x, take):
    flags = take(3, 10, 32) > 0.3
    return flags.max(dim=1).indices  # fault


@bug(CUDA)
def cumsum_broadcast_bias_split_scan(plant, x, take):
    return (take(1, 200, 64) + take(64)).cumsum(1)  # fault


@bug(CUDA)
def flex_decode_gqa_query_window(plant, x, take):
    query, keys = take(1, 2, 100, 128).bfloat16(), take(1, 1, 100, 128).bfloat16()
    return flex_attention(query, keys, keys * 2, block_mask=plant.causal_mask, enable_gqa=True)  # fault


@bug(CUDA, backward=True)
def rfftn_backward_stride_assert(plant, x, take):
    return torch.fft.rfftn(take(3, 8, 8)).abs()  # fault


@bug(CUDA)
def scan_then_argmax(plant, x, take):
    return take(2, 8193).cumsum(1).argmax(1)  # fault


@bug(CUDA)
def scatter_sum_scalar_bias_non_pow2(plant, x, take):
    shifted = take(11, 1) + take(1)
    owner = plant.zeros[:, None].expand_as(shifted)
    return shifted.new_zeros(1, 1).scatter_reduce(0, owner, shifted, reduce="sum")  # fault


@triton.jit
def scaled_rowsum(source, sums, scale, columns, TILE: tl.constexpr):
    row = tl.program_id(0)
    total = tl.zeros((TILE,), dtype=tl.float32)
    for start in range(0, columns, TILE):
        at = start + tl.arange(0, TILE)
        total += scale * tl.load(source + row * columns + at, mask=at < columns, other=0.0)
    tl.store(sums + row, tl.sum(total, 0))


@bug(CUDA)
def user_triton_float_arg_fp64_loop(plant, x, take):
    rows = take(6, 300)
    sums = rows.new_empty(6)
    scaled_rowsum[(6,)](rows, sums, 0.25, 300, TILE=64)  # fault
    return sums
