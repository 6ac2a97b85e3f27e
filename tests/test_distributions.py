"""`slope.distributions` against torch's formulas and SciPy's laws, and generators in transforms."""

import math
import pickle

import numpy as np
import pytest
import scipy.stats as st
import torch
from exporting import imported
from scientific import assert_agree, draw

import slope
from slope import distributions as D
from slope import nn
from slope.errors import MutationError, ShapeError
from slope.testing import assert_close, check_grads

N = 20_000
REAL, POSITIVE, SHARE = [-0.7, 0.2, 1.9], [[0.6], [3.4]], [0.1, 0.55, 0.9]
LARGER, FACTOR = [1.3, 2.5, 4.7], np.tril(draw(3, 3), -1) + np.diag([1.0, 0.5, 2])


def of(name, *args, **kwargs):
    """A function from a library's distributions and some tensors, and their numbers."""
    keys = [key for key in kwargs if not isinstance(kwargs[key], int)]

    def make(lib, *xs):
        return getattr(lib, name)(
            *xs[: len(args)], **kwargs | dict(zip(keys, xs[len(args) :], strict=True))
        )

    return pytest.param(make, [*args, *map(kwargs.get, keys)], id=" ".join([name, *keys]))


def flow(lib, loc, scale):
    steps = [lib.AffineTransform(loc, -scale), lib.SoftplusTransform(), lib.PowerTransform(scale)]
    return lib.TransformedDistribution(lib.Normal(loc.sum(), 1.0), steps)


def shares(lib, loc):
    return lib.TransformedDistribution(lib.Normal(loc, 0.5), lib.StickBreakingTransform())


def mixture(lib, logits, loc):
    return lib.MixtureSameFamily(lib.Categorical(logits=logits), lib.Normal(loc * 3, 0.5))


def covariance(key):
    return lambda lib, loc, x: lib.MultivariateNormal(loc, **{key: x @ x.mT})


FAMILIES = [
    *(of(name, REAL, POSITIVE) for name in ("Normal", "Laplace", "Cauchy", "Gumbel")),
    *(of(name, LARGER) for name in ("Exponential", "Chi2", "HalfNormal", "HalfCauchy")),
    *(
        of(name, LARGER, POSITIVE)
        for name in ("Gamma", "InverseGamma", "Beta", "Weibull", "Pareto")
    ),
    *(of(name, probs=SHARE) for name in ("Bernoulli", "Geometric", "Categorical")),
    *(of(name, logits=REAL) for name in ("Bernoulli", "Geometric", "OneHotCategorical")),
    of("Categorical", logits=draw(2, 4)),
    of("LogNormal", REAL, SHARE),
    of("VonMises", REAL, POSITIVE),
    of("StudentT", LARGER, REAL, POSITIVE),
    of("Uniform", REAL, [2.0]),
    of("Poisson", [0.3, 9.0, 40.0]),
    of("Dirichlet", LARGER),
    of("Binomial", total_count=40, probs=SHARE),
    of("NegativeBinomial", POSITIVE, logits=REAL),
    of("Multinomial", total_count=7, probs=SHARE),
    pytest.param(
        lambda L, m, x: L.MultivariateNormal(m, scale_tril=x.tril()), [REAL, FACTOR], id="tril"
    ),
    pytest.param(covariance("covariance_matrix"), [draw(2, 3), FACTOR], id="covariance"),
    pytest.param(covariance("precision_matrix"), [REAL, FACTOR], id="precision"),
    pytest.param(lambda L, x: L.Independent(L.Laplace(x, 2.0), 1), [draw(2, 3)], id="Independent"),
    pytest.param(flow, [REAL, POSITIVE], id="flow"),
    pytest.param(shares, [draw(2, 3)], id="shares"),
    pytest.param(mixture, [draw(2, 3, seed=1), draw(2, 3)], id="mixture"),
]


@pytest.fixture(autouse=True)
def wide():
    slope.manual_seed(0)
    for lib in slope, torch:
        lib.set_default_dtype(lib.float64)
    yield
    for lib in slope, torch:
        lib.set_default_dtype(lib.float32)


def both(make, numbers):
    return make(D, *map(slope.tensor, numbers)), make(
        torch.distributions, *map(torch.tensor, numbers)
    )


@pytest.mark.parametrize(("make", "numbers"), FAMILIES)
def test_formulas(make, numbers):
    ours, theirs = both(make, numbers)
    assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
    assert ours.has_rsample == theirs.has_rsample
    x, compared = ours.sample((2, 5)), 0
    assert (x.shape, f"torch.{x.dtype}") == ((y := theirs.sample((2, 5))).shape, str(y.dtype))
    u = slope.rand(ours.batch_shape)
    calls = {"log_prob": [x], "cdf": [x], "icdf": [u], "entropy": []}
    for name in "log_prob", "cdf", "icdf", "entropy", "mean", "variance", "mode":
        try:
            got, wanted = getattr(ours, name), getattr(theirs, name)
            if name in calls:
                got, wanted = (
                    got(*calls[name]),
                    wanted(*(torch.tensor(x.numpy()) for x in calls[name])),
                )
        except NotImplementedError:
            assert name != "log_prob"
            continue
        # torch's Bessel functions have seven digits, and its mode of a Weibull may be NaN.
        if name != "mode" or wanted.isfinite().all():
            assert_agree(got, wanted, name, 0.6 if isinstance(ours, D.VonMises) else 1)
        compared += 1
    assert compared > 0
    larger = ours.expand((4, *ours.batch_shape))
    assert larger.sample((2,)).shape == (2, 4, *x.shape[2:])
    assert_close(larger.log_prob(x[0, 0])[3], ours.log_prob(x[0, 0]))


@pytest.mark.parametrize(("make", "numbers"), FAMILIES)
def test_derivatives_and_pytrees(make, numbers):
    arrays = [np.array(x, float) for x in numbers]
    ours = make(D, *map(slope.tensor, arrays))
    x = ours.sample((3,))
    check_grads(lambda *xs: make(D, *xs).log_prob(x), arrays, tolerance=1e-4)
    assert_close(slope.jit(lambda d, x: d.log_prob(x), "numpy")(ours, x), ours.log_prob(x))
    assert_close(pickle.loads(pickle.dumps(ours)).log_prob(x), ours.log_prob(x))
    stacked = slope.vmap(lambda *xs: make(D, *xs))(*(np.stack([each] * 3) for each in arrays))
    assert_close(slope.vmap(lambda d, x: d.log_prob(x))(stacked, x), ours.log_prob(x))


@pytest.mark.parametrize(("make", "numbers"), FAMILIES)
def test_samples_have_a_score_of_zero_on_average(make, numbers):
    """That holds only if they follow the density, whose support must not move."""
    ours = make(D, *map(slope.tensor, numbers))
    x = ours.sample((N,))
    if isinstance(ours, D.Uniform | D.Pareto):
        assert st.kstest(ours.cdf(x).numpy().ravel(), "uniform").pvalue > 1e-5
        return
    given = [slope.tensor(each) for each in numbers]
    for seed in range(2):
        along = [slope.tensor(draw(*each.shape, seed=seed)) for each in given]
        score = slope.jvp(lambda *xs: make(D, *xs).log_prob(x), given, along)[1]
        assert (score.mean(0).abs() <= 5 * score.std(0) / math.sqrt(N)).all()


@pytest.mark.parametrize(
    ("ours", "law"),
    [
        *((lambda a=a: D.Gamma(a, 2.0), st.gamma(a, scale=0.5)) for a in (0.02, 0.9, 1.0, 1e6)),
        (lambda: D.Beta(0.2, 0.4), st.beta(0.2, 0.4)),
        (lambda: D.StudentT(0.7), st.t(0.7)),
        *((lambda k=k: D.VonMises(0.0, k), st.vonmises(k)) for k in (1e-7, 2.0, 1e4)),
        *((lambda r=r: D.Poisson(r), st.poisson(r)) for r in (0.01, 9.9, 10.0, 3e4, 1e13)),
        *(
            (lambda n=n, p=p: D.Binomial(n, p), st.binom(n, p))
            for n, p in [(1, 0.3), (19, 0.5), (21, 0.5), (1000, 0.997), (10**9, 0.7)]
        ),
    ],
)
def test_samplers_that_loop(ours, law):
    x = ours().sample((N,)).numpy()
    levels = law.cdf(x)
    if hasattr(law.dist, "pmf"):  # spread each count evenly over its step
        levels -= np.random.default_rng(0).random(N) * (levels - law.cdf(x - 1))
    assert st.kstest(levels, "uniform").pvalue > 1e-5


def test_samplers_at_their_edges():
    assert slope.poisson(slope.zeros(3)).tolist() == [0, 0, 0]
    assert slope.binomial([0.0, 50, 50], [0.5, 0, 1]).tolist() == [0, 0, 50]
    assert D.Dirichlet([1e-4, 1e-4]).sample((50,)).sum(-1).allclose(1.0)
    for bad in -1.0, math.nan, math.inf:
        with pytest.raises(ValueError, match="poisson: rates must be finite"):
            slope.jit(slope.poisson, "numpy", donate_argnums=0)(slope.tensor([bad]))
        assert D.Gamma(bad, 1.0, validate_args=False).sample().shape == ()


@pytest.mark.parametrize("a", [0.05, 0.7, 3.0, 200.0])
def test_a_gamma_sample_moves_with_its_quantile(a):
    def sample(a):
        return D.Gamma(a, 1.0).rsample((6,), generator=slope.Generator())

    levels, step = st.gamma.cdf(sample(a).numpy(), a), a * 1e-4
    before, at, after = (st.gamma.ppf(levels, a + k * step) for k in (-1, 0, 1))
    for mode in slope.jacfwd, slope.jacrev:
        np.testing.assert_allclose(mode(sample)(a), (after - before) / (2 * step), 1e-5)
    second = (after - 2 * at + before) / step**2
    np.testing.assert_allclose(slope.hessian(sample)(a), second, 1e-3, 1e-6)


@pytest.mark.parametrize("kind", [D.Beta, D.InverseGamma, D.Weibull, D.LogNormal])
def test_the_gradient_of_a_mean_of_samples(kind):
    x = slope.tensor([4.5, 0.7])
    estimate = slope.grad(lambda x: kind(*x).rsample((4000,)).mean())(x)
    assert_close(estimate, slope.grad(lambda x: kind(*x).mean)(x), 0.15, 0)
    assert slope.grad(lambda x: kind(*x).sample())(x).tolist() == [0, 0]


@pytest.mark.parametrize(("make", "numbers"), FAMILIES)
def test_divergences(make, numbers):
    p, q = (make(D, *(slope.tensor(x) * k for x in numbers)) for k in (1, 0.9))
    try:
        exact = D.kl_divergence(p, q)
    except NotImplementedError as error:
        assert "register_kl" in str(error)
        return
    if isinstance(p, D.Uniform):
        p, q = D.Uniform(0.0, 1.0), D.Uniform(-1.0, 3.0)
        assert (D.kl_divergence(p, q).item(), D.kl_divergence(q, p).item()) == (
            math.log(4),
            math.inf,
        )
        return
    x = p.sample((N,))
    terms = p.log_prob(x) - q.log_prob(x)
    assert ((terms.mean(0) - exact).abs() <= 5 * terms.std(0) / math.sqrt(N) + 1e-12).all()


def test_divergences_between_families():
    def of_library(lib, one):
        normal = lib.Normal(one * 0.3, one * 2)
        others = lib.Laplace(one, one / 2), lib.Gamma(one * 3, one), lib.Uniform(-one, one)
        certain, zeros = lib.Categorical(one.new_tensor([1, 0])), one.new_tensor([0.5, 0.5])
        pairs = [(certain, lib.Categorical(zeros)), (lib.Categorical(zeros), certain)]
        return [lib.kl_divergence(*pair) for pair in (*((p, normal) for p in others), *pairs)]

    assert_agree(of_library(D, slope.ones(())), of_library(torch.distributions, torch.ones(())))


@pytest.mark.parametrize(
    "constraint",
    [
        *(D.constraints.real_vector, D.constraints.positive, D.constraints.less_than(2.0)),
        *(D.constraints.interval(-1.0, 3.0), D.constraints.simplex, D.constraints.lower_cholesky),
        D.TanhTransform(),
    ],
    ids=str,
)
def test_maps_onto_sets(constraint):
    transform = constraint if callable(constraint) else D.biject_to(constraint)
    x = (
        slope.tensor(draw(3, 3)).tril()
        if transform.domain.event_dim == 2
        else slope.tensor(draw(3))
    )
    y = transform(x)
    assert transform.codomain.check(y).all() if callable(constraint) else constraint.check(y).all()
    assert_close(transform.inv(y), x)
    free = (x.flatten() != 0).nonzero()[:, 0]
    jacobian = slope.jacfwd(transform)(x).reshape(-1, x.numel())[free][:, free]
    assert_close(transform.log_abs_det_jacobian(x, y).sum(), jacobian.slogdet().logabsdet)


def chain(generator, rate):
    def step(g, _):
        return g, D.Gamma(rate, 1.0).sample((2,), generator=g) + slope.poisson(rate * 9, g)

    return slope.scan(step, generator, length=3)[1], slope.rand(2, generator=generator)


@pytest.mark.sweep_on("iree")
def test_chains_of_samples_are_the_same_compiled(backend):
    run = slope.vmap(chain, (0, None))
    eager, compiled = (slope.Generator().manual_seed(5).split(4) for _ in range(2))
    wanted = run(eager, slope.tensor(1.5))
    assert_close(slope.jit(run)(compiled, slope.tensor(1.5)), wanted)
    assert compiled.get_state().tolist() == eager.get_state().tolist()
    assert compiled.draws.tolist() == [1] * 4 and len(set(wanted[1][:, 0].tolist())) == 4


def test_a_generator_is_a_stream_of_its_own():
    def draws(**options):
        return (
            *(slope.rand(2, **options), slope.randn(2, **options), slope.randperm(5, **options)),
            *(slope.randint(9, (3,), **options), slope.normal(1.0, 2.0, (2,), **options)),
            *(
                slope.bernoulli(slope.ones(9) / 2, **options),
                slope.ones(4).multinomial(2, **options),
            ),
            *(slope.ones(2).exponential_(**options), slope.rand_like(slope.ones(2), **options)),
            nn.init.orthogonal_(slope.ones(2, 2), **options),
        )

    slope.manual_seed(7)
    g = slope.Generator().manual_seed(7)
    own = draws(generator=g)
    assert slope.get_rng_state() == (7, 0)
    assert_close(own, draws(), 0, 0)
    state, following = g.get_state(), slope.rand(3, generator=g)
    assert_close(slope.rand(3, generator=slope.Generator().set_state(state)), following, 0, 0)
    assert g.initial_seed() == 7 != g.seed()


def test_transforms_advance_a_generator_that_they_are_given():
    def loss(x, g):
        return slope.cond(x > 0, lambda g: x * slope.rand((), generator=g), lambda g: x, g)

    g, plain = slope.Generator(), slope.Generator()
    step = slope.jit(slope.grad(loss), "numpy")
    found = [step(x, g).item() for x in (1.0, -1.0, 1.0, 1.0)]
    first, *rest = (slope.rand((), generator=plain).item() for _ in range(3))
    assert found == [first, 1, *rest]
    with pytest.raises(MutationError, match="Pass the module as an argument"):
        slope.jit(lambda: slope.rand((), generator=g))()
    with pytest.raises(ShapeError, match="stack of generators"):
        slope.rand(2, generator=g.split(2))
    with pytest.raises(TypeError, match=r"must be a slope\.Generator"):
        slope.rand(2, generator=torch.Generator())


@pytest.mark.sweep_on("iree", "halide")
def test_exports(backend, tmp_path):
    def fn(a):
        return D.Beta(a, 2.0).log_prob(D.Beta(a, a).sample())

    a = np.array([0.5, 3.0])
    run = imported(slope.jit(fn).export(tmp_path / "model", a)).run
    slope.manual_seed(3)
    assert_close(run(a, seed=3), fn(a))
    with pytest.raises(ValueError, match="Beta: concentration1 must be a number above 0"):
        run(-a, seed=3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: D.Normal(0, -1), ValueError, "Normal: scale must be a number above 0.*validate"),
        (lambda: D.Normal(slope.ones(2), slope.ones(3)), ShapeError, "do not broadcast"),
        (
            lambda: D.Poisson(1).log_prob(0.5),
            ValueError,
            "value must be a whole number of at least",
        ),
        (lambda: D.Categorical([1, 1]).log_prob(2), ValueError, "at least 0 and of at most 1"),
        (lambda: D.Categorical([0, 0]), ValueError, "each normalised weight"),
        (lambda: D.Bernoulli(), ValueError, "either probs or logits"),
        (lambda: D.Uniform(1, 1), ValueError, "high - low"),
        (lambda: D.Dirichlet(1.0), ShapeError, "at least 1 dim"),
        (lambda: D.Dirichlet([1, 1]).log_prob([0.3, 0.3]), ValueError, "add up to 1"),
        (lambda: D.MultivariateNormal([0, 0], [[1.0, 2], [2, 1]]), ValueError, "positive definite"),
        (lambda: D.MultivariateNormal([0, 0], [[1.0, 2], [0, 1]]), ValueError, "asymmetry"),
        (lambda: D.Poisson(1).rsample(), NotImplementedError, "Poisson has no rsample"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert D.Normal(0, -1, validate_args=False).log_prob(0).isnan()
