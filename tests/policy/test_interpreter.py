"""A small policy acts in NumPy as it does in XLA, and a new size of batch seldom compiles."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import cases, slow
from pytest import approx

import rollick
from rollick.agents import ALGORITHMS
from rollick.policy import interpreter, model
from rollick.policy.export.inputs import inputs_of, nest_observation
from rollick.policy.graph import trace
from rollick.policy.policy import contents_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = {x.name: x for x in FIXTURES.glob("format-*/*") if x.name in ALGORITHMS}
RUNS |= {x: FIXTURES / "release/runs" / x for x in ("ppo-gru", "dqn-lstm", "mappo-gru")}


def with_every_operation(weight, x):
    whole, lax, positive = (9 * x).astype(jnp.int32), jax.lax, abs(x) + 1
    return [
        *(f(x) for f in (jnp.ceil, jnp.floor, jnp.sign, jnp.sin, jnp.cos, jnp.square, lax.neg)),
        *(f(x) for f in (jnp.exp, jnp.expm1, jnp.tanh, lax.logistic, jnp.isfinite)),
        *(f(positive) for f in (jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt)),
        *(positive**x, x**3, positive**-2, x / positive - 1, lax.rem(x, 0.5), x.clip(-0.5, 0.5)),
        *(whole == 1, (x < 0) | ~(x <= 1), (x >= 0) & (whole != 0), whole * jnp.arange(6)),
        *(x.sum((0, 2)), whole.sum(), x.max(1), x.min(0), (x > 1).any(0), (x > -1).all(2)),
        *(whole.argmax(1), whole.cumsum(1), jnp.tile(x, (1, 2, 3)), x.astype(bool)),
        *(*jnp.unstack(x), *jnp.split(x, [1], 1), jnp.stack([x, -x], 2), jnp.hstack([x, x])),
        *(x.transpose(2, 0, 1), x[:1].squeeze(0), x.reshape(20, 6), lax.broadcast(x, [2])),
        lax.slice(x, (0, 1, 1), x.shape, (1, 2, 2)),
        lax.pad(x, 7.0, [(1, 0, 0), (1, 2, 0), (0, 0, 0)]),
        *(jnp.einsum("abc,adc->bad", x, positive), x[0] @ weight, x[None] @ jnp.exp(weight)),
        *(jnp.where(x > 0, x.sum(0), 2), weight.reshape(3, 6), weight[None].squeeze(0)),
    ]


def graph_of(function, *arrays):
    def call(given):
        return {f"{place:02}": x for place, x in enumerate(function(*given.values()))}

    return trace(call, {str(place): jax.typeof(x) for place, x in enumerate(arrays)}, folds=False)


@slow
def test_each_operation_agrees_with_jax():
    random = np.random.default_rng(0)
    weight, x = (random.normal(size=shape).astype("f") for shape in [(6, 3), (4, 5, 6)])
    graph = graph_of(with_every_operation, weight, x)
    assert interpreter.suits(graph)
    results = interpreter.Interpreter(graph, [weight], [x.shape])([x])
    for ours, theirs in zip(results, jax.jit(with_every_operation)(weight, x), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
    untried = (interpreter.SAME | interpreter.RULES).keys() - {x.name for x in graph.operations}
    # Some versions of JAX make these of other operations.
    assert untried <= {"stack", "unstack", "tile"}


@pytest.mark.parametrize(
    "function",
    [
        jnp.sort,
        lambda x: jax.lax.div(x.astype(int), 2),  # which NumPy would round the other way
        lambda x: jax.lax.cumsum(x, reverse=True),
        lambda x: jax.lax.pad(x, 0.0, [(-1, 1, 0)]),
        lambda x: x.astype(jnp.bfloat16),
        lambda x: jnp.tile(x, interpreter.MOST_NUMBERS),
    ],
)
def test_what_numpy_lacks_or_is_slow_at_is_left_to_xla(function):
    assert not interpreter.suits(graph_of(lambda x: [function(x)], np.ones(3, "f")))


def play(policy, rows):
    random, actions = np.random.default_rng(0), []
    for _ in range(4):
        given = {
            name: np.ones((rows, *x.shape)) if "mask" in name else random.random((rows, *x.shape))
            for name, x in inputs_of(policy).items()
        }
        given = {
            name: x.round() if policy.about.get("searches") else x for name, x in given.items()
        }
        seen = nest_observation(contents_of(policy).codec.observations, given)
        actions += jax.tree.leaves(policy(seen, mask=given.get("action_mask")))
    return np.concatenate([x.reshape(rows, -1) for x in actions], 1)


@pytest.mark.parametrize("run", cases(RUNS, ["sac", "ppo-gru"]))
def test_every_algorithm_acts_alike_in_numpy_and_in_xla(run, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(model.Contents, "compiled", lambda *_: None)
        in_numpy = play(rollick.load(RUNS[run]), 7)
    monkeypatch.setattr(model, "_traced", lambda *_: None)
    monkeypatch.setattr("rollick.policy.policy._call_padded", lambda call, _, *rows: call(*rows))
    assert in_numpy == approx(play(rollick.load(RUNS[run]), 7), rel=1e-5, abs=1e-5)


def test_batches_of_many_sizes_share_a_few_shapes(monkeypatch):
    sizes, traced = [], model._traced

    def count(*arguments):
        sizes.append(arguments[-1][-1][0][0])
        return traced(*arguments)

    monkeypatch.setattr(model, "_traced", count)
    policy, seen = rollick.load(RUNS["sac"]), np.random.default_rng(0).normal(size=(16, 3))
    each = np.array([policy(row) for row in seen])
    for size in range(1, 17):
        assert policy(seen[:size]) == approx(each[:size], abs=1e-5)
    assert sizes == [1, 2, 4, 8, 16]
    assert policy.value(seen[:7]).tolist() == policy.value(seen[:8])[:7].tolist()


def test_numpys_settings_for_errors_do_not_reach_a_call():
    with np.errstate(all="raise"):
        assert rollick.load(RUNS["ppo"])(np.zeros(4), mask=[False, True]) == 1
