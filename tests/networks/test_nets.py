import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import rollick
from rollick.core import ImageSpec
from rollick.maths.counting import Clock
from rollick.networks.layers import MLP, Architecture, Dense
from rollick.networks.optimiser import Optimiser
from rollick.networks.torso import Convolution, ImageEncoder, binned


def test_a_soft_target_closes_its_gap_geometrically():
    target = rollick.SAC(tau=0.001).target_of(jnp.float32(0))
    target = jax.lax.fori_loop(0, 1000, lambda _, t: t.following(jnp.float32(1)), target)
    assert target.model == approx(0.632305, abs=1e-5)


def test_a_hard_target_keeps_its_period_in_steps_whatever_the_update_ratio():
    def update(target, online):
        target = target.following(online)
        return target, target.model

    target = rollick.DQN(updates_per_step=0.1, target_every=501).target_of(jnp.float32(0))
    _, history = jax.lax.scan(update, target, jnp.arange(1.0, 5011))  # 50,100 steps of learning
    assert np.count_nonzero(np.diff(history)) == 100


def test_gradients_clip_by_value_and_by_norm():
    gradient = [jnp.float32(3), jnp.float32(-4)]
    assert Optimiser(1, max_grad_norm=1).clipped(gradient) == approx([0.6, -0.8])
    assert Optimiser(1, max_grad_norm=10).clipped(gradient) == approx([3, -4])
    assert Optimiser(1, max_grad_value=3.5).clipped(gradient) == approx([3, -3.5])


def test_a_step_uses_the_scheduled_rate_and_the_weight_decay():
    optimiser = Optimiser(rollick.Linear(0.2, 0, 100), weight_decay=0.5)
    trained = optimiser.start(jnp.float32(2)).descend(jnp.float32(7), Clock.at(steps=50))
    # Adam's first direction is the gradient's sign.
    assert trained.model == approx(2 - 0.1 * (1 + 0.5 * 2), abs=1e-5)


def test_the_critic_takes_the_actors_settings_except_its_own():
    agent = rollick.TD3(
        weight_decay=0.1, critic_learning_rate=0.5, critic_hidden=(7,), layer_norm=True
    )
    assert (agent.critic_optimiser.learning_rate, agent.critic_optimiser.weight_decay) == (0.5, 0.1)
    assert agent.critic_architecture == Architecture((7,), "relu", "fan-in", True, memory_size=64)
    assert (agent.optimiser.learning_rate, agent.architecture.hidden) == (3e-4, (256, 256))


def test_layer_norm_makes_a_network_blind_to_the_scale_of_its_input():
    mlp = MLP.create(3, 2, Architecture((8,), "tanh", "kaiming", True), jax.random.key(0))
    assert mlp(jnp.arange(3.0)) == approx(np.array(mlp(50 * jnp.arange(3.0))), abs=1e-4)


@pytest.mark.parametrize(("kernel", "stride"), [(8, 4), (4, 2), (3, 1), (4, 4)])
def test_convolution_by_products_equals_the_ordinary_one(kernel, stride):
    layer = Convolution(Dense.create(kernel**2 * 3, 5, "fan-in", jax.random.key(0)), kernel, stride)
    images = jax.random.normal(jax.random.key(1), (2, 21, 18, 3))
    with jax.default_matmul_precision("highest"):
        assert layer.by_products(images) == approx(np.array(layer.natively(images)), abs=1e-5)


def test_mixing_a_convolutions_filters_is_mixing_the_channels_that_it_reads():
    layer = Convolution(Dense.create(4 * 4 * 3, 5, "fan-in", jax.random.key(0)), 4, 2)
    images = jax.random.normal(jax.random.key(1), (2, 8, 8, 3))
    mixing = np.arange(9, dtype=np.float32).reshape(3, 3)
    with jax.default_matmul_precision("highest"):
        assert layer.after(mixing)(images) == approx(np.array(layer(images @ mixing)), abs=1e-4)


def test_images_encoded_in_halves_on_two_cores_give_the_features_and_gradients_of_one(monkeypatch):
    architecture, key = Architecture((), "relu", "fan-in", True), jax.random.key(0)
    encoder = ImageEncoder.create(ImageSpec((40, 40, 4), 255), architecture, 3, key)
    images = jnp.uint8(np.random.default_rng(0).integers(256, size=(21, 40, 40, 4)))

    def on(cores):
        monkeypatch.setattr("rollick.runtime.threads", lambda: cores)
        traced = jax.jit(jax.value_and_grad(lambda x: jnp.arange(21.0) @ x(images)[:, 0]))
        products = str(traced.trace(encoder).jaxpr).count("dot_general")
        return products, np.hstack([x.ravel() for x in jax.tree.leaves(traced(encoder))])

    with jax.default_device(jax.devices("cpu")[0]):
        (few, whole), (many, halved) = on(1), on(2)
    assert many > 1.5 * few
    assert halved == approx(whole, rel=1e-3, abs=1e-2)


def test_a_small_layer_has_the_derivatives_of_a_plain_product():
    layer = Dense(jnp.array([[1.0, 2], [3, 4]]), jnp.zeros(2))
    x = jnp.array([[[1.0, 0]], [[2, 5]]])
    by_layer, by_x = jax.grad(lambda f, x: (f(x) @ jnp.array([1.0, 10])).sum(), (0, 1))(layer, x)
    assert by_layer.weight.tolist() == [[3, 30], [5, 50]]
    assert by_x.tolist() == [[[21, 43]]] * 2
    assert jax.jvp(layer, (x,), (x,))[1].tolist() == [[[1, 2]], [[17, 24]]]


def test_each_bin_is_a_soft_step_at_its_own_centre():
    # Two bins are 1.6 wide, with centres at -0.8 and 0.8.
    assert binned(jnp.array([0.8, 0.0]), 2) == approx(np.tanh([1.2, 0.6, 0, -0.6]), abs=1e-6)
