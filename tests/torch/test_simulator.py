"""Triton kernels on CPU memory. Each test pins one place where the stock interpreter and a card differ."""

import math

import pytest
import torch
import triton
import triton.language as tl
from packaging.version import Version
from triton.language.extra import libdevice
from triton.runtime.jit import mangle_type

from compilecheck.worker.devices.card import attention
from compilecheck.worker.simulator import builder, memory
from compilecheck.worker.simulator.budget import Allowance
from compilecheck.worker.simulator.errors import CannotSimulate, DeviceAssert, OutOfBounds
from compilecheck.worker.simulator.launch import launch


def run(kernel, grid, *args, budget=None, **constants):
    values = dict(zip(kernel.arg_names, args))
    types = {name: mangle_type(value) for name, value in values.items()} | dict.fromkeys(constants, "constexpr")
    launch(kernel, grid, values | constants, types, budget or Allowance(), asserts=True)


@triton.jit
def apply(x, y, out, F: tl.constexpr, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out + at, F(tl.load(x + at), tl.load(y + at)))


def applied(function, x, y=None, dtype=None, block=2):
    x = torch.as_tensor(x)
    out = torch.empty_like(x, dtype=dtype)
    run(apply, (len(x) // block,), x, x if y is None else torch.as_tensor(y), out, F=function, N=block)
    return out


@triton.jit
def first(x, y):
    return x


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_narrow_floats_round_to_the_nearest(dtype):
    x = torch.linspace(-9, 9, 512)
    assert torch.equal(applied(first, x, dtype=dtype).float(), x.to(dtype).float())
    assert torch.equal(applied(first, x.to(dtype), dtype=torch.float32), x.to(dtype).float())


def test_bfloat16_is_computed_with_as_numbers():
    @triton.jit
    def f(x, y):
        return tl.where(x < y, x * y, tl.full((2,), -1.5, tl.bfloat16))

    x, y = torch.linspace(-3, 3, 16).bfloat16(), torch.linspace(2, -1, 16).bfloat16()
    assert torch.equal(applied(f, x, y), torch.where(x < y, x * y, -1.5))


def test_integers_divide_towards_zero_and_know_their_sign():
    @triton.jit
    def divide(x, y):
        return x // y * 100 + x % y

    @triton.jit
    def shift(x, y):
        return (x.to(tl.uint32) >> 28).to(tl.int32) * 100 + (x >> 28)

    assert applied(divide, [7, -7, 7, -7], [2, 2, -2, -2]).tolist() == [301, -301, -299, 299]
    assert applied(shift, torch.tensor([-1, 1 << 28], dtype=torch.int32)).tolist() == [1499, 101]


def test_one_bit_integers_wrap():
    @triton.jit
    def f(x, y):
        return (x != 0) + (y != 0)

    assert applied(f, [0, 1, 0, 1], [0, 0, 1, 1]).tolist() == [0, 1, 1, 0]


def test_maximum_drops_nan_unless_asked():
    @triton.jit
    def drops(x, y):
        return tl.maximum(x, y)

    @triton.jit
    def keeps(x, y):
        return tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)

    assert applied(drops, [math.nan, 1.0], [2.0, math.nan]).tolist() == [2, 1]
    assert applied(keeps, [math.nan, 1.0], [2.0, math.nan]).isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_libdevice(dtype):
    @triton.jit
    def f(x, y):
        flags = libdevice.isinf(x).to(tl.int32) + libdevice.signbit(-x) + libdevice.isnan(x).to(tl.int32)
        return libdevice.pow(x, y) + libdevice.erf(x) + libdevice.atan2(x, y) + libdevice.round(x) + flags

    x, y = torch.tensor([0.5, 2.5], dtype=dtype), torch.tensor([3.0, -1.0], dtype=dtype)
    torch.testing.assert_close(applied(f, x, y), x**y + x.erf() + x.atan2(y) + x.ceil() + 1)


def test_python_constructs_mean_what_they_do_to_the_compiler():
    @triton.jit
    def f(x, y):
        total = tl.where(x > 0 and not y > 0, 1000, 0) + min(x, y)
        for i in range(-3, -2):
            total += i // 2 * 10 + i.to(tl.int64) * 0  # a tensor, so it rounds towards zero
        for k in tl.static_range(-3, -2):
            total += k // 2 * 100  # a constant, so it rounds down
        return total

    assert applied(f, [5, 5], [-1, 7]).tolist() == [789, -205]


def test_reductions_and_scans_keep_their_order():
    @triton.jit
    def compose(a, b, c, d):
        return a * c, b * c + d

    @triton.jit
    def recurrence(x, y):
        return tl.associative_scan((x, y), 0, compose)[1] + 1000 * tl.reduce((x, y), 0, compose)[1]

    @triton.jit
    def library(x, y):
        return tl.sort(x) + 10 * tl.cumsum(x, 0, reverse=True) + 1000 * x.argmax(0)

    assert applied(recurrence, [2, 3, 1, 2], [1, 1, 5, 0], block=4).tolist() == [18001, 18004, 18009, 18018]
    assert applied(library, [3, 1, 3, 2, 0, 0, 0, 4], block=4).tolist() == [91, 62, 53, 23, 3040, 3040, 3040, 3044]


def test_random_numbers_are_philox():
    @triton.jit
    def f(x, y):
        return tl.randint(0, x).to(tl.uint32)

    # The first word of Philox 4x32-10 for a zero key and counter, as Random123 publishes it.
    assert applied(f, torch.zeros(2, dtype=torch.int32), dtype=torch.int64).tolist() == [0x6627E8D5] * 2


@pytest.mark.skipif(Version(triton.__version__) >= Version("3.9"), reason="this Triton has no block pointers")
def test_dot_of_block_pointers():
    @triton.jit
    def kernel(a, b, out, rows, N: tl.constexpr):
        start = tl.program_id(0) * N
        lhs = tl.make_block_ptr(a, (rows, N), (N, 1), (0, 0), (N, N), (1, 0)).advance((start, 0))
        rhs = tl.load(b + tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :])
        product = tl.dot(tl.load(lhs, boundary_check=(0,), padding_option="zero"), rhs.T)
        tl.store(tl.make_block_ptr(out, (rows, N), (N, 1), (start, 0), (N, N), (1, 0)), product, boundary_check=(0,))

    a, b, out = torch.randn(40, 16).bfloat16(), torch.randn(16, 16).bfloat16(), torch.empty(40, 16)
    run(kernel, (3,), a, b, out, 40, N=16)
    torch.testing.assert_close(out, a.float() @ b.float().T)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_an_atomic_counts_for_every_lane_of_every_program(dtype):
    @triton.jit
    def kernel(out):
        tl.atomic_add(out + tl.zeros((2, 4), tl.int32) + tl.arange(0, 2)[:, None], 1)

    out = torch.zeros(2, dtype=dtype)
    run(kernel, (3, 2), out)
    assert out.tolist() == [24, 24]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_atomic_minimum_of_floats(dtype):
    @triton.jit
    def kernel(x, out):
        at = tl.arange(0, 4)
        tl.atomic_min(out + at // 2, tl.load(x + at))

    out = torch.full((2,), 3.0, dtype=dtype)
    run(kernel, (1,), torch.tensor([-1.5, -2.5, 4.0, 0.5], dtype=dtype), out)
    assert out.tolist() == [-2.5, 0.5]


def test_a_quick_form_in_inline_assembly():
    @triton.jit
    def f(x, y):
        return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)

    torch.testing.assert_close(applied(f, [0.5, -2.0]), torch.tensor([0.5, -2.0]).tanh())


@pytest.mark.parametrize("lanes", [4, 1 << 18])
def test_programs_that_part_ways_do_their_work_once(lanes, monkeypatch):
    @triton.jit
    def kernel(x):
        program = tl.program_id(0) + 3 * tl.program_id(1)
        tl.store(x + program, tl.load(x + program) + 100)
        if program == 4:
            return
        for _ in range(program % 3):
            tl.store(x + program, tl.load(x + program) + tl.sum(tl.arange(0, 2)))

    monkeypatch.setattr(builder, "LANES", lanes)
    x = torch.zeros(6, dtype=torch.int32)
    run(kernel, (3, 2), x)
    assert x.tolist() == [100, 101, 102, 100, 100, 102]


@triton.jit
def count_under_lock(lock, total):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + 1)
    tl.atomic_xchg(lock, 0)


def test_programs_can_wait_for_each_other():
    total = torch.zeros(1)
    run(count_under_lock, (9,), torch.zeros(1, dtype=torch.int32), total)
    assert total.item() == 9


def test_a_program_can_wait_for_the_one_before_it():
    @triton.jit
    def kernel(chain):
        program = tl.program_id(0)
        before = 0
        if program > 0:
            while before == 0:
                before = tl.atomic_add(chain + program - 1, 0)
        tl.atomic_xchg(chain + program, before + 1)

    chain = torch.zeros(5, dtype=torch.int32)
    run(kernel, (5,), chain, budget=Allowance(work=10**8))
    assert chain.tolist() == [1, 2, 3, 4, 5]


def test_endless_work_ends_at_the_budget():
    with pytest.raises(CannotSimulate, match="budget"):
        run(count_under_lock, (1,), torch.ones(1, dtype=torch.int32), torch.zeros(1), budget=Allowance(work=10**6))


@triton.jit
def copy(source, target, shift, readable, writable):
    at = tl.arange(0, 8)
    tl.store(target + at, tl.load(source + at + shift, mask=at < readable), mask=at < writable)


@pytest.mark.parametrize(
    "numbers, argument, message",
    [
        ((0, 6, 5), "source", "load of element 5 out of 5"),
        ((-1, 5, 5), "source", "load of element -1 out of 5"),
        ((0, 5, 8), "target", "store of element 5 out of 5"),
    ],
)
def test_an_access_out_of_bounds_names_its_buffer_and_line(numbers, argument, message):
    with pytest.raises(OutOfBounds, match=message) as raised:
        run(copy, (1,), torch.ones(5), torch.ones(5), *numbers)
    assert (raised.value.kernel, raised.value.argument) == ("copy", argument)
    assert raised.value.source == (__file__, copy.fn.__code__.co_firstlineno + 3)


def test_a_view_may_reach_its_whole_storage_and_unwritten_memory_shows():
    target = memory.unwritten((5,), (1,), torch.float32, "cpu")
    run(copy, (1,), torch.arange(5.0)[2:], target, -2, 5, 4)
    assert target[:4].tolist() == [0, 1, 2, 3] and target[4].isnan()


def test_a_device_assertion():
    @triton.jit
    def f(x, y):
        tl.device_assert(x < 3, "too large")
        return x

    assert applied(f, [1, 2]).tolist() == [1, 2]
    with pytest.raises(DeviceAssert, match="too large"):
        applied(f, [1, 2, 3, 0])


def test_what_the_simulator_lacks_is_never_the_kernels_fault():
    @triton.jit
    def assembly(x, y):
        return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)

    @triton.jit
    def histogram(x, y):
        return tl.histogram(x, 2)

    @triton.jit
    def pointers(x, y):
        return tl.load(x.to(tl.pointer_type(tl.int64)))

    held = torch.ones(1, dtype=torch.int64)
    for function, x in [(assembly, [1.0, 2.0]), (histogram, [0, 1]), (pointers, [held.data_ptr()] * 2)]:
        with pytest.raises(CannotSimulate):
            applied(function, x)


@pytest.mark.parametrize("kind", ["flash", "efficient", "cudnn"])
@pytest.mark.parametrize("dropout", [0.0, 0.4])
def test_cudas_attention_operators_agree_with_plain_attention(kind, dropout):
    library = torch.library.Library("aten", "IMPL")
    attention.register(library)
    heads = 4 if kind == "efficient" else 2
    query, key, value = (torch.randn(2, n, 5, 8, requires_grad=True) for n in (4, heads, heads))
    bias = None if kind == "flash" else torch.randn(2, 4, 5, 5, requires_grad=kind == "efficient")
    inputs = [each for each in (query, key, value, bias) if each is not None and each.requires_grad]
    fused = getattr(torch.ops.aten, f"_scaled_dot_product_{kind}_attention")
    results = []
    for attend in (
        lambda: fused(query, key, value, *([] if bias is None else [bias, True]), dropout, bias is None),
        lambda: torch._scaled_dot_product_attention_math(
            query, key, value, bias, dropout, bias is None, enable_gqa=True
        ),
    ):
        torch.manual_seed(0)
        output = attend()[0]
        results.append([output, *torch.autograd.grad(output.square().sum(), inputs)])
    library._destroy()
    torch.testing.assert_close(*results)
