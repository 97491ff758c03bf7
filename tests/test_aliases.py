"""A user's class that was written against released names is still heard, however it is made."""

import dataclasses
from dataclasses import dataclass

import pytest

import rollick
from rollick.agents import parts
from rollick.buffers.rollout import RolloutBuffer

METHODS = [(rollick.PPO, name) for name in ("estimates", "terms", "combined", "descend")]
METHODS += [(rollick.SAC, name) for name in ("targets", "improve", "price", "climb", "figures")]
METHODS += [(rollick.TQC, "climb")]


class Heard(BaseException):
    pass


def heard(*args, **given):
    raise Heard


def train(agent):
    rollick.train(agent, "Pendulum-v1", steps=1, eval_every=0, quiet=True)


@pytest.mark.parametrize(
    ("base", "name"),
    [pytest.param(*x, marks=[pytest.mark.slow] * (x[1] != "terms")) for x in METHODS],
)
def test_an_override_of_a_released_method_is_called(base, name):
    with pytest.raises(Heard):
        train(type("Mine", (base,), {name: heard})(hidden=(4,)))


@pytest.mark.parametrize(
    ("base", "mixin", "old", "new"),
    [
        (rollick.PPO, parts.WithClipping, "terms", "terms"),
        (rollick.MAPPO, parts.WithClipping, "descend", "descend"),
        (rollick.SAC, parts.WithTemperature, "climb", "update_actor_and_temperature"),
        (rollick.TQC, parts.WithTemperature, "climb", "update_actor_and_temperature"),
    ],
)
def test_an_override_between_an_algorithm_and_its_mixin_is_not_hidden(base, mixin, old, new):
    between = type("Between", (mixin,), {old: heard})
    assert getattr(type("Mine", (base, between), {}), new) is heard


def test_a_plain_mixin_may_define_an_old_hook():
    class Slippery:
        def slips(self):
            return super().slips() + 0.25

    class Mine(Slippery, rollick.SAC):
        pass

    assert Mine(epsilon=0.5).exploration_rate() == 0.75


def test_a_setting_may_have_the_new_name_of_a_hook():
    @dataclass(frozen=True, kw_only=True)
    class Mine(rollick.SAC):
        buffer: int = parts.setting(3, "Its own.")
        exploration_rate: float = parts.setting(0.5, "Its own.")

        def learn(self, state, batch, clock, key):
            raise Heard(self.buffer, self.exploration_rate, self.slips())

    agent = dataclasses.replace(Mine(hidden=(4,), epsilon=0.125), buffer=7)
    assert (agent.values()["buffer"], agent.values()["exploration_rate"]) == (7, 0.5)
    with pytest.raises(Heard) as caught:
        train(agent)
    assert caught.value.args == (7, 0.5, 0.125)


def test_a_method_may_have_the_new_name_of_a_hook():
    class Mine(rollick.ERL):
        def exploration_rate(self, step):
            return 1 / step

    # ERL asks the hook as it is made, and refuses any rate but 0.
    assert (Mine().exploration_rate(4), Mine().slips()) == (0.25, 0)
    with pytest.raises(rollick.Refused, match="Random actions"):
        Mine(epsilon=0.5)


def test_a_class_with_both_names_keeps_each():
    class Mine(rollick.SAC):
        def slips(self):
            return self.exploration_rate() / 2

        def exploration_rate(self):
            return 0.5

    assert (Mine().slips(), Mine().exploration_rate()) == (0.25, 0.5)


def test_a_store_may_rank():
    class Wrapper:
        def __getattr__(self, name):
            return getattr(RolloutBuffer(4), name)

        def rank(self, state, origin, errors):
            return RolloutBuffer(4).rank(state, origin, errors) + 1

    class Subclass(RolloutBuffer):
        def rank(self, state, origin, errors):
            return super().rank(state, origin, errors) + 1

    for store in (Wrapper(), Subclass(4)):
        kind = type("Mine", (rollick.PPO,), {"experience": lambda *_, store=store: store})
        assert kind().buffer(None, 1, None).update_priorities(5, None, None) == 6


def test_released_keywords_are_taken():
    network = parts.Network(lambda x: x + 1, lambda x: 2 * x)
    assert parts.action_values(network, seen=3) == 8
    assert parts.setting(1, "Its own.", per_copy=True).metadata["per_env"]
