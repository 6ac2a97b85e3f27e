"""Products of narrow numbers.

The kernels for each processor's instructions are compiled for this one and run, which checks their
arithmetic, and are compiled for that processor and read, which checks the instructions.
"""

import re

import numpy as np
import pytest
from test_halide_machines import HASWELL, SKYLAKE, ZEN_5

import slope
from slope import nn
from slope.nn import functional as F
from slope.testing import assert_close
from slope_halide import HalideBackend, _machine
from slope_halide._codegen.compiler import write

CPUS = {
    "haswell": _machine.Cpu("x86_64", frozenset(HASWELL)),
    "alder lake": _machine.Cpu("x86_64", frozenset(HASWELL | {"avxvnni"})),
    "cascade lake": _machine.Cpu("x86_64", frozenset(SKYLAKE | {"avx512vnni"})),
    "cooper lake": _machine.Cpu("x86_64", frozenset(SKYLAKE | {"avx512vnni", "avx512bf16"})),
    "zen 5": _machine.Cpu("x86_64", frozenset(ZEN_5), "znver5"),
    "arm": _machine.Cpu("aarch64", frozenset({"dotprod"})),
}


def drawn(dtype, *shape):
    """Integers from the whole of their range, or floats whose sums are exact."""
    rng = np.random.default_rng(shape)
    if dtype is slope.bfloat16:
        return slope.tensor(rng.integers(-9, 10, shape)).to(dtype)
    return slope.tensor(rng.integers(0, 2**dtype.bits, shape)).to(dtype)


def widened(x):
    return x.float() if x.dtype.is_floating_point else x.int()


def with_dots(*dots):
    return HalideBackend()._for_machine(_machine.host()._replace(dots=frozenset(dots), features=""))


FORMS = pytest.mark.parametrize(
    ("dots", "dtype"),
    [
        ("int16", slope.int8),
        pytest.param("int16", slope.uint8, marks=pytest.mark.sweep),
        pytest.param("int16", slope.int16, marks=pytest.mark.sweep),
        ("bfloat16", slope.bfloat16),
        ("mixed", slope.int8),
        pytest.param("mixed", slope.uint8, marks=pytest.mark.sweep),
        pytest.param("alike", slope.int8, marks=pytest.mark.sweep),
        pytest.param("alike", slope.uint8, marks=pytest.mark.sweep),
    ],
    ids=str,
)


@FORMS
def test_values(dots, dtype):
    def products(*args):
        a, b, c, d, e, f, x, w = map(widened, args)
        y = slope.conv(x, w, padding=1)
        return a @ b.T + 1, c @ d, e @ f, y, slope.conv_transpose(x, w, stride=2), a @ b[0]

    shapes = (37, 64), (50, 64), (2, 21, 53), (2, 53, 41), (13, 4403), (4403, 19)
    args = [drawn(dtype, *shape) for shape in (*shapes, (2, 8, 7, 9), (8, 8, 2, 2))]
    run = slope.jit(products, with_dots(dots))
    assert (
        run.lower(*args).code.count("= NarrowProduct(") >= 5
        and "= Product(" not in run.lower(*args).code
    )
    assert_close(run(*args), products(*args), 0, 0)


@FORMS
def test_dynamic_sizes(dots, dtype):
    def product(a, b):
        return widened(a) @ widened(b)

    sizes = {"a": {0: "rows", 1: "depth"}, "b": {0: "depth"}}
    run = slope.jit(product, with_dots(dots), dynamic_dims=sizes)
    for rows, depth in (9, 7), (2, 2), (30, 64), (7, 4101):
        args = drawn(dtype, rows, depth), drawn(dtype, depth, 24)
        assert_close(run(*args), product(*args), 0, 0)


def test_an_odd_depth_is_not_filled_with_its_last_element():
    a, b = slope.ones(16, 33).bfloat16(), slope.ones(33, 16).bfloat16()
    b[-1] = slope.inf
    assert slope.jit(slope.matmul, with_dots("bfloat16"))(a, b).isposinf().all()


def test_operands_of_two_signs_and_narrow_results():
    def products(a, b):
        return a.int() @ b.int(), b.T @ b

    args = drawn(slope.uint8, 20, 40), drawn(slope.int8, 40, 24)
    run = slope.jit(products, with_dots("int16"))
    assert run.lower(*args).code.count("= NarrowProduct(") == 2
    assert_close(run(*args), products(*args), 0, 0)


def test_every_product_of_a_step_under_autocast_is_narrow():
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 32))
    loss = slope.autocast()(lambda model, x: F.mse_loss(model(x), slope.zeros(16, 32)))
    step = slope.jit(slope.grad(loss, (0, 1)), with_dots("bfloat16"))
    code = step.lower(model, slope.zeros(16, 8, 8, 8)).code
    assert code.count("= NarrowProduct(") == 6 and "= Product(" not in code


def busiest_loop(cpu, fn, args, instruction, path):
    """The instructions of the basic block that has the most of one."""
    backend = HalideBackend()._for_machine(CPUS[cpu].machine(1))
    kernels = re.split(r"^kernel\d+:$", slope.jit(fn, backend).lower(*args).code, flags=re.M)[1:]
    (source,) = (text for text in kernels if "Product(" in text or "packed_dot(" in text)
    write(str(path), re.sub(r"^    ", "", source, flags=re.M), "f", CPUS[cpu].target("linux"))
    blocks = re.split(r"^\.LBB.*|^\s+(?:j\w+|b\.\w+)\s.*", path.read_text(), flags=re.M)
    return re.findall(r"^\t([a-z{].*)", max(blocks, key=lambda x: x.count(instruction)), re.M)


@pytest.mark.parametrize(
    ("cpu", "kind", "instruction", "register"),
    [
        ("haswell", "int8", "vpmaddwd", "ymm"),
        ("alder lake", "int8", "vpdpbusd", "ymm"),
        ("alder lake", "codes", "vpdpwssd", "ymm"),
        ("cascade lake", "int8", "vpdpbusd", "zmm"),
        ("cooper lake", "bfloat16", "vdpbf16ps", "zmm"),
        ("zen 5", "bfloat16", "vdpbf16ps", "zmm"),
        ("zen 5", "int8", "vpdpbusd", "zmm"),
        ("zen 5", "codes", "vpdpwssd", "zmm"),
        ("arm", "int8", "sdot", ".16b"),
    ],
)
def test_instructions(cpu, kind, instruction, register, tmp_path):
    if kind == "codes":
        fn, args = F.linear, (slope.zeros(24, 64), nn.quantize(nn.Linear(64, 64), "int4").weight)
    else:
        spec = slope.TensorSpec((1024, 1024), getattr(slope, kind))
        fn, args = lambda a, b: widened(a) @ widened(b), (spec, spec)
    loop = busiest_loop(cpu, fn, args, instruction, tmp_path / "f.s")
    dots = [line for line in loop if instruction in line]
    assert len(dots) >= 8 and all(register in line for line in dots)
    assert not [line for line in loop if re.search("Spill|Reload|shuf|perm|unpck|tbl|zip", line)]
    if "avx512f" not in CPUS[cpu].features:
        assert not re.search(r"zmm|%k\d|mm(1[6-9]|[23]\d)", (tmp_path / "f.s").read_text())
