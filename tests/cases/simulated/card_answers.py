"""Asks the card what programs and libraries ask. Each assertion holds on a real H100 too."""

import gc
import io

import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close


def randn(*size, **options):
    return torch.randn(*size, device="cuda", **options)


def with_gradients(result, *inputs):
    return result, *torch.autograd.grad(result.float().square().sum(), inputs)


def properties():
    assert torch.cuda.is_bf16_supported() and torch.cuda.get_device_capability() == (9, 0)
    assert torch.cuda.get_device_properties(0).multi_processor_count == 132
    assert torch.accelerator.current_accelerator().type == "cuda"


def memory():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.empty(1 << 18, device="cuda")
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + (1 << 20))
    assert torch.ones(2).pin_memory().is_pinned() and not torch.ones(2).is_pinned()
    torch.save(torch.ones(2), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cuda").is_cuda


def streams():
    with torch.cuda.stream(side := torch.cuda.Stream(priority=-1)):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
    torch.cuda.current_stream().wait_event(side.record_event())


def seeds():
    torch.manual_seed(1)
    of_cpu, first = torch.get_rng_state(), randn(4)
    assert torch.equal(of_cpu, torch.get_rng_state()) and not torch.equal(first, randn(4))
    assert torch.equal(first, randn(4, generator=torch.Generator("cuda").manual_seed(1)))


def a_scaler_skips_a_step_that_overflows():
    weight, scaler = nn.Parameter(torch.ones(2, device="cuda")), torch.amp.GradScaler(init_scale=2.0**20)
    scaler.scale((weight.half() * 2).sum()).backward()
    scaler.step(torch.optim.AdamW([weight], fused=True))
    scaler.update()
    assert scaler.get_scale() == 2.0**19 and weight.tolist() == [1, 1]


def a_graph_runs_only_when_replayed():
    total, graph = torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = total.add_(1) * 2
    assert total.tolist() == [0, 0]
    graph.replay()
    graph.replay()
    assert doubled.tolist() == [4, 4]


def layers_that_go_to_cudnn():
    for layer, x in [(nn.LSTM(3, 4), torch.randn(5, 2, 3)), (nn.BatchNorm2d(3), torch.randn(2, 3, 4, 4))]:
        expected = with_gradients(layer(x.requires_grad_())[0], x)
        assert_close(with_gradients(layer.cuda()(x.cuda())[0].cpu(), x), expected, atol=1e-2, rtol=1e-2)
    x, grid = torch.randn(1, 2, 4, 4, requires_grad=True), torch.randn(1, 3, 3, 2, requires_grad=True)
    expected = with_gradients(F.grid_sample(x, grid, align_corners=True), x, grid)
    assert_close(with_gradients(F.grid_sample(x.cuda(), grid.cuda(), align_corners=True).cpu(), x, grid), expected)


def synchronised_batch_norm():
    x, weight, bias, upstream = randn(6, 3, 2, requires_grad=True), randn(3), randn(3), randn(6, 3, 2)
    running, own_running = ([torch.zeros_like(bias), torch.ones_like(bias)] for _ in range(2))
    expected = F.batch_norm(x, *running, weight, bias, training=True)
    gradient, x = torch.autograd.grad(expected, x, upstream)[0], x.detach()
    means, scales = map(torch.stack, zip(*(torch.batch_norm_stats(part, 1e-5) for part in (x[:2], x[2:]))))
    counts = torch.tensor([4.0, 8.0], device="cuda")
    joined = torch.batch_norm_gather_stats_with_counts(x, means, scales, *own_running, 0.1, 1e-5, counts)
    assert_close([torch.batch_norm_elemt(x, weight, bias, *joined, 1e-5), own_running], [expected, running])
    sums = torch.batch_norm_backward_reduce(upstream, x, *joined, weight, True, True, True)[:2]
    assert_close(torch.batch_norm_backward_elemt(upstream, x, *joined, weight, *sums, counts.int()), gradient)


def narrow_products():
    a, scale = randn(16, 16).to(torch.float8_e4m3fn), torch.full((), 2.0, device="cuda")
    product = torch._scaled_mm(a, a.T, scale, scale, out_dtype=torch.float32)
    assert_close(product, 4 * a.float() @ a.float().T, atol=0.05, rtol=0.01)
    levels = torch.randint(16, (8, 128), device="cuda", dtype=torch.uint8)
    packed = torch._convert_weight_to_int4pack(levels[:, ::2] << 4 | levels[:, 1::2], 8)
    scales_and_zeros = torch.tensor([0.5, 1.0], device="cuda").bfloat16().repeat(4, 8, 1)
    weights = torch._weight_int4pack_mm(torch.eye(128, device="cuda").bfloat16(), packed, 32, scales_and_zeros)
    assert torch.equal(weights.T.float(), (levels - 8.0) * 0.5 + 1)
    assert torch.histc(torch.tensor([0, 1, 1], device="cuda"), 2, 0, 1).tolist() == [1, 2]


def nested_attention():
    parts = [randn(length, 2, 8, dtype=torch.float16, requires_grad=True) for length in (3, 5)]
    apart = torch.cat([F.scaled_dot_product_attention(*[each.transpose(0, 1)] * 3).transpose(0, 1) for each in parts])
    expected = with_gradients(apart, *parts)
    for dtype in (torch.float16, torch.float64):  # which no fused kernel takes
        nested = torch.nested.as_nested_tensor(parts, dtype, layout=torch.jagged).transpose(1, 2)
        together = F.scaled_dot_product_attention(nested, nested, nested).transpose(1, 2).values().half()
        assert_close(with_gradients(together, *parts), expected, atol=5e-2, rtol=2e-2)
    # The result is linear in the values, so this holds only if both passes drop the same weights.
    packed = torch.cat(parts).detach()
    value = packed.clone().requires_grad_()
    offsets = torch.tensor([0, 3, 8], device="cuda")
    query, values = (
        torch.nested.nested_tensor_from_jagged(each, offsets, min_seqlen=3, max_seqlen=5).transpose(1, 2)
        for each in (packed, value)
    )
    total = F.scaled_dot_product_attention(query, query, values, dropout_p=0.5).values().float().sum()
    assert_close((torch.autograd.grad(total, value)[0].float() * value).sum(), total, atol=0.1, rtol=0.01)


gc.collect()  # which must not take the card's kernels with it
properties()
memory()
streams()
seeds()
a_scaler_skips_a_step_that_overflows()
a_graph_runs_only_when_replayed()
layers_that_go_to_cudnn()
synchronised_batch_norm()
narrow_products()
nested_attention()
torch.compile(lambda x: x + 1 if x.is_cuda else None)(randn(2)).sum()
