"""A function that is compiled as one kernel gives the same results, and needs no other thread."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import rollick
from rollick.loop.drivers import one_kernel


def draw(weights, inputs):
    hidden = jnp.tanh(inputs @ weights.T) @ weights
    noise = jax.random.normal(jax.random.key(0), hidden.shape)
    return jax.nn.softmax(hidden) + noise, hidden.argmax()


@pytest.mark.parametrize("width", [3, 256, one_kernel.MOST_ENTRIES])
def test_one_kernel_gives_what_many_do(width):
    random = np.random.default_rng(0)
    given = [np.float32(random.normal(size=(x, width))) / width**0.5 for x in (width, 1)]
    assert one_kernel.fits(jax.make_jaxpr(draw)(*given).jaxpr)
    compiled = jax.jit(lambda *args: one_kernel.mark(jax.jit(draw)(*args))).lower(*given).compile()
    entry = compiled.as_text().partition("ENTRY")[2]
    assert entry.count(" call(") == 1 and " fusion(" not in entry
    for got, wanted in zip(compiled(*given), jax.jit(draw)(*given), strict=True):
        assert np.array(got) == approx(np.array(wanted), abs=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        jnp.sort,
        lambda x: x @ x,
        lambda x: x.at[x.argmax(0)].add(1),
        lambda x: jnp.tile(x, (30, 30)).sum(),
        lambda x: jax.lax.cond(x.sum() > 0, jnp.sort, jnp.abs, x),
    ],
    ids=["sort", "matrices", "scatter", "large", "nested"],
)
def test_what_needs_a_library_or_a_thread_does_not_fit(function):
    assert not one_kernel.fits(jax.make_jaxpr(function)(jnp.eye(4)).jaxpr)


def test_a_learners_action_is_one_kernel(monkeypatch):
    marked, mark = [], one_kernel.mark
    monkeypatch.setattr(one_kernel, "mark", lambda x: marked.append(x) or mark(x))
    env = gymnasium.make("Pendulum-v1")
    with rollick.Learner(env.observation_space, env.action_space, "sac", quiet=True) as learner:
        assert learner.act(env.reset(seed=0)[0]) in env.action_space
    assert marked
