"""Every public op against torch: values, dtypes, derivatives and vmap, eagerly and compiled."""

import functools
import inspect
import zlib

import numpy as np
import pytest
import torch
from op_table import ROWS, composites
from op_table.errors import ERRORS, RUN_TIME_ERRORS
from op_table.references import function_in, reference
from op_table.rows import T, numpy_dtype

import slope
from slope.errors import ShapeError, TracedValueError

# torch warns about edge shapes, and about its own use of TorchScript in forward mode.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:`torch.jit.script`")

KINDS = {
    **dict.fromkeys(["float32", "float64", "float16", "bfloat16"], "f"),
    **dict.fromkeys(["int32", "int64", "int8"], "i"),
    "uint8": "u",
    "bool": "b",
    "complex64": "c",
    "complex128": "c",
}
TOLERANCES = {"float64": 1e-9, "complex128": 1e-9, "float16": 4e-3, "bfloat16": 3e-2}
WIDER = {"float16": "float32", "bfloat16": "float32"}
EXAMPLES = 3  # in a batch
GROUP = 25  # rows in a compiled program

# These have no oracle that draws the same numbers; test_random.py checks their distributions.
RANDOM = {"rand", "randn", "randint", "randperm", "bernoulli", "multinomial"}
RANDOM |= {"rand_like", "randn_like", "randint_like", "normal", "poisson", "binomial"}
# These give no tensor, or none with values to compare; test_porting.py checks them.
ELSEWHERE = {"as_tensor", "from_numpy", "empty", "empty_like", "equal"}
# test_linalg.py, test_fft.py and test_special.py check these, on operands that suit them.
ELSEWHERE |= {"cholesky_inverse", "cholesky_solve", "lu_unpack", "stft", "istft", "polygamma"}
# Functions whose first argument is not the tensor that they work on.
NOT_METHODS = {"tensor", "full", "zeros", "ones", "eye", "arange", "linspace", "cat", "stack"}
NOT_METHODS |= {"einsum", "rand", "randn", "randint", "randperm", "normal", "polar", "meshgrid"}
NOT_METHODS |= {"as_tensor", "from_numpy", "empty", "logspace", "scalar_tensor", "block_diag"}
NOT_METHODS |= {"hamming_window", "hann_window", "tril_indices", "triu_indices", "cartesian_prod"}
NOT_METHODS |= {"column_stack", "dstack", "hstack", "vstack", "broadcast_tensors"}
NOT_METHODS |= {"atleast_1d", "atleast_2d", "atleast_3d", "poisson", "binomial", "lu_unpack"}
NOT_METHODS |= {"bartlett_window", "blackman_window", "kaiser_window", "polygamma"}


def dtypes_of(row):
    return [dtype for dtype, kind in KINDS.items() if kind in row.kinds]


def to_torch(array):
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(array)


def to_numpy(x):
    if not torch.is_tensor(x):
        return np.asarray(x)
    if x.dtype == torch.bfloat16:
        return x.detach().float().numpy().astype(numpy_dtype("bfloat16"))
    return x.numpy(force=True)


def as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def is_float(x):
    return KINDS.get(str(x.dtype).rpartition(".")[2]) in ("f", "c")


class Case:
    """A row with data of one dtype.

    Each check is a method that returns a function of tensors, its arguments, and the arrays that
    the function must return, so that it can be run alone or compiled among others.
    """

    def __init__(self, row, dtype):
        self.row, self.dtype = row, dtype
        self.rng = np.random.default_rng(zlib.crc32(repr(row).encode()))
        self.arrays = self.draw()
        self.floats = [i for i, x in enumerate(self.arrays) if is_float(x)]

    def draw(self):
        return [operand.draw(self.rng, self.dtype) for operand in self.row.operands]

    def like(self, arrays):
        return [T(*x.shape, low=-1, high=1).draw(self.rng, x.dtype.name) for x in arrays]

    def ours(self, *tensors):
        return as_list(self.row.call(function_in(slope, self.row.name), tensors, slope))

    def theirs(self, *tensors):
        return as_list(self.row.call(reference(self.row.name), tensors, torch))

    def expected(self, arrays):
        try:
            return [to_numpy(x) for x in self.theirs(*map(to_torch, arrays))]
        except RuntimeError:  # torch lacks a few kernels for halves
            wider = WIDER[self.dtype]
            outs = self.expected([x.astype(wider) if is_float(x) else x for x in arrays])
            return [x.astype(numpy_dtype(self.dtype)) if is_float(x) else x for x in outs]

    def of_floats(self, fn, tensors):
        """`fn` from its float operands to its float results, and those operands."""

        def restricted(*floats):
            given = dict(zip(self.floats, floats, strict=True))
            outs = fn(*(given.get(i, x) for i, x in enumerate(tensors)))
            return tuple(out for out in outs if is_float(out))

        return restricted, tuple(tensors[i] for i in self.floats)

    def differentiable(self):
        outs = [x for x in self.expected(self.arrays) if is_float(x)]
        return outs if self.floats and self.row.order else []

    def value(self):
        return self.ours, self.arrays, self.expected(self.arrays)

    def reverse(self):
        cts, count = self.like(self.differentiable()), len(self.arrays)

        def run(*args):
            fn, primals = self.of_floats(self.ours, args[:count])
            return list(slope.vjp(fn, *primals)[1](args[count:]))

        fn, primals = self.of_floats(self.theirs, list(map(to_torch, self.arrays)))
        grads = torch.autograd.functional.vjp(fn, primals, tuple(map(to_torch, cts)))[1]
        return run, self.arrays + cts, list(map(to_numpy, grads))

    def forward(self):
        tangents, count = self.like(self.arrays[i] for i in self.floats), len(self.arrays)

        def run(*args):
            return list(slope.jvp(*self.of_floats(self.ours, args[:count]), args[count:])[1])

        fn, primals = self.of_floats(self.theirs, list(map(to_torch, self.arrays)))
        outs = torch.func.jvp(fn, primals, tuple(map(to_torch, tangents)))[1]
        return run, self.arrays + tangents, list(map(to_numpy, outs))

    def second(self):
        """A Hessian-vector product, as forward over reverse and as reverse over reverse."""
        vectors, count = self.like(self.arrays[i] for i in self.floats), len(self.arrays)

        def loss(fn):  # curved, so that a linear op's rules are differentiated too
            return lambda *xs: sum((out * (out + 1)).sum().real for out in fn(*xs))

        def run(*args):
            fn, primals = self.of_floats(self.ours, args[:count])
            gradient = slope.grad(loss(fn), argnums=tuple(range(len(primals))))
            pushed = slope.jvp(gradient, primals, args[count:])[1]
            return [*pushed, *slope.vjp(gradient, *primals)[1](args[count:])]

        fn, primals = self.of_floats(self.theirs, list(map(to_torch, self.arrays)))
        products = torch.autograd.functional.vhp(loss(fn), primals, tuple(map(to_torch, vectors)))
        return run, self.arrays + vectors, list(map(to_numpy, products[1])) * 2

    def mapped(self, which):
        """vmap over the operands numbered in `which`, against a loop."""
        examples = [
            [new if i in which else self.arrays[i] for i, new in enumerate(self.draw())]
            for _ in range(EXAMPLES)
        ]
        columns = enumerate(zip(*examples, strict=True))
        args = [np.stack(column, -1) if i in which else column[0] for i, column in columns]
        in_dims = tuple(-1 if i in which else None for i in range(len(args)))
        expected = [np.stack(outs) for outs in zip(*map(self.expected, examples), strict=True)]
        return slope.vmap(self.ours, in_dims), args, expected

    def checks(self, names):
        """Those of the named checks that apply to this row, each with a label."""
        count = len(self.arrays)
        for name in names:
            if name == "vmap":
                choices = {*((i,) for i in range(count)), tuple(range(count))} - {()}
                for which in sorted(choices) if self.row.traceable else ():
                    yield f"vmap{which}", self.mapped(which)
            elif name == "value" or (
                self.differentiable() and (name != "second" or self.row.order > 1)
            ):
                yield name, getattr(self, name)()

    def compare(self, label, results, expected):
        label = f"{self.row} in {self.dtype}, {label}"
        results = list(map(np.asarray, results))
        assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected], (
            label
        )
        for got, want in zip(results, expected, strict=True):
            if want.dtype.kind in "bui":
                np.testing.assert_array_equal(got, want, label)
                continue
            involved = [x.dtype.name for x in (want, *self.arrays) if x.dtype.kind not in "bui"]
            tolerance = max(TOLERANCES.get(name, 2e-5) for name in involved)
            wide = complex if want.dtype.kind == "c" else float
            got, want = got.astype(wide), want.astype(wide)
            # Sums cancel, so the error is relative to the larger elements.
            scale = max(1, np.median(np.abs(want[np.isfinite(want)]).tolist() or [1]))
            np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=label)

    def check_eagerly(self, *names):
        for label, (fn, args, expected) in self.checks(names):
            self.compare(label, fn(*map(slope.tensor, args)), expected)


def check_compiled(cases, *names):
    checks = [(case, *check) for case in cases for check in case.checks(names)]

    def program(all_args):
        return [fn(*args) for (_, _, (fn, _, _)), args in zip(checks, all_args, strict=True)]

    inputs = [list(map(slope.tensor, args)) for _, _, (_, args, _) in checks]
    outcomes, failures = zip(inputs, slope.jit(program)(inputs), strict=True), []
    for (case, label, (_, args, expected)), (given, result) in zip(checks, outcomes, strict=True):
        try:
            case.compare(f"the inputs after {label}", given, args)
            case.compare(label, result, expected)
        except AssertionError as failure:
            failures.append(str(failure))
    assert not failures, "\n".join(failures)


def groups(rows, size=GROUP):
    rows = [row for row in rows if row.traceable]
    parts = [rows[start : start + size] for start in range(0, len(rows), size)]
    return [pytest.param(part, id=f"{part[0].name}-{part[-1].name}") for part in parts]


@pytest.mark.parametrize("row", ROWS, ids=repr)
def test_eagerly(row):
    for dtype in dtypes_of(row):
        Case(row, dtype).check_eagerly("value")
    case = Case(row, "float64" if "f" in row.kinds else dtypes_of(row)[0])
    case.check_eagerly("reverse", "forward", "second", "vmap")
    if "c" in row.kinds and row.name not in ("slice_scatter", "select_scatter"):  # torch cannot
        Case(row, "complex128").check_eagerly("reverse", "forward", "second")
    first = row.args[0] if row.args else None
    if "." not in row.name and row.name not in {*NOT_METHODS, "where"} and first in row.operands:
        method = function_in(slope, f"Tensor.{row.name}")
        result = row.call(method, map(slope.tensor, case.arrays), slope)
        case.compare("as a method", as_list(result), case.expected(case.arrays))


@pytest.mark.parametrize("rows", groups(row for row in ROWS if row.quick))
def test_compiled(rows, backend):
    check_compiled([Case(row, dtypes_of(row)[0]) for row in rows], "value", "reverse")


@pytest.mark.sweep
@pytest.mark.parametrize("rows", groups(row for row in ROWS if not row.quick))
def test_compiled_remainder(rows, backend):
    check_compiled([Case(row, dtypes_of(row)[0]) for row in rows], "value", "reverse")


@pytest.mark.sweep
@pytest.mark.parametrize("rows", groups((row for row in ROWS if row.quick), GROUP // 3))
def test_compiled_under_transforms(rows, backend):
    cases = [Case(row, "float64" if "f" in row.kinds else dtypes_of(row)[0]) for row in rows]
    check_compiled(cases, "forward", "second", "vmap")


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", list(KINDS)[1:])
def test_compiled_in_other_dtypes(dtype, backend):
    for group in groups(row for row in ROWS if row.quick and KINDS[dtype] in row.kinds):
        check_compiled([Case(row, dtype) for row in group.values[0]], "value")


def test_a_dynamic_first_size_gives_the_same_answer_or_is_refused():
    answered = refused = 0
    for row in ROWS:
        case = Case(row, dtypes_of(row)[0])
        first = case.arrays[0].shape[:1] if case.arrays else ()
        if not (row.quick and row.traceable and first > (1,)):
            continue

        def run(a, b=None, c=None, d=None, case=case):
            return case.ours(*(a, b, c, d)[: len(case.arrays)])

        named = dict(zip("abcd", case.arrays, strict=False))
        shared = {
            name: [i for i, n in enumerate(x.shape) if (n,) == first] for name, x in named.items()
        }
        dynamic = {name: dict.fromkeys(axes, "n") for name, axes in shared.items() if axes}
        try:
            results = slope.jit(run, backend="numpy", dynamic_dims=dynamic)(
                *map(slope.tensor, case.arrays)
            )
        except (TracedValueError, ShapeError):  # the row also gives that size as a number
            refused += 1
        else:
            case.compare("with a dynamic size", results, case.expected(case.arrays))
            answered += 1
    assert answered > 10 * refused


@pytest.mark.parametrize(
    "row", [x for x in composites.ROWS if x.traceable and x.operands], ids=repr
)
def test_composites_are_batched_over_a_named_dim(row):
    case, b = Case(row, dtypes_of(row)[0]), pytest.importorskip("slope_dims").dims(1)
    _, args, expected = case.mapped(range(len(case.arrays)))
    results = case.ours(*(slope.tensor(x)[..., b] for x in args))
    case.compare("over a dim", [x.order(b) for x in results], expected)


def raising(entry, mode):
    row, error, message = entry
    case = Case(row, "float32")
    with pytest.raises(error, match=message):
        mode(case.ours)(*map(slope.tensor, case.arrays))


@pytest.mark.parametrize("entry", ERRORS, ids=lambda entry: repr(entry[0]))
@pytest.mark.parametrize("traced", [False, True], ids=["eager", "traced"])
def test_errors_come_before_any_backend(entry, traced):
    raising(entry, lambda fn: slope.jit(fn, backend="numpy") if traced else fn)


@pytest.mark.parametrize("entry", RUN_TIME_ERRORS, ids=lambda entry: repr(entry[0]))
def test_errors_that_depend_on_the_data(entry, mode):
    raising(entry, mode)


@functools.cache
def public_ops():
    found = {name: getattr(slope, name) for name in slope.__all__}
    functions = {name: x for name, x in found.items() if inspect.isfunction(x)}
    ops = {name: x for name, x in functions.items() if x.__module__.startswith("slope._ops.")}
    return {name: x for name, x in ops.items() if x.__module__ != "slope._ops.inspecting"}


def test_every_op_has_a_row():
    names = {row.name for row in ROWS} | RANDOM | ELSEWHERE
    assert len(public_ops()) > 150
    assert {op.__name__ for op in public_ops().values()} - names == set()


def test_every_op_is_a_method_under_each_of_its_names():
    for name, op in public_ops().items():
        if op.__name__ not in {*NOT_METHODS, "where", "real", "imag"}:
            assert getattr(slope.Tensor, name) is op, name


def test_other_spellings_name_the_right_op():
    x, y = np.array([0.25, 0.5, 0.75]), np.array([0.5, 0.5, 0.125])
    calls = {
        **dict.fromkeys(["negative", "arcsin", "arccos", "arctan", "arcsinh", "arctanh"], (x,)),
        **dict.fromkeys(["subtract", "multiply", "divide", "true_divide", "arctan2"], (x, y)),
        **dict.fromkeys(["not_equal", "less", "less_equal"], (x, y)),
        **dict.fromkeys(["greater", "greater_equal"], (x, y)),
        "arccosh": (x + 1,),
        "absolute": (x - y,),
        "concat": ([x, y],),
        "moveaxis": (np.stack([x, y]), 0, 1),
        "clip": (x, 0.3, 0.6),
        "invert": (np.arange(3),),
        "astype": (x * 4, np.int32),
        "expand_dims": (x, 1),
        "broadcast_to": (x, (2, 3)),
        "concatenate": ([x, y],),
    }
    for name, args in calls.items():
        np.testing.assert_allclose(
            getattr(slope, name)(*args), getattr(np, name)(*args), strict=True
        )
    same = {"stop_gradient": "detach", "iota": "arange", "row_stack": "vstack"}
    same |= {"random_uniform": "rand", "random_normal": "randn", "swapdims": "transpose"}
    rest = {name: op.__name__ for name, op in public_ops().items() if name not in calls}
    assert {name: own for name, own in rest.items() if name != own} == same
