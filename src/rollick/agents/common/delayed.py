"""An actor and targets that move less often than the critic, as in TD3 and MADDPG."""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Array, PyTree

from rollick.maths.counting import Clock
from rollick.networks.optimiser import Target, Trainable, once_in


class Delayed(NamedTuple):
    actor: Trainable
    target_actor: Target
    target_critic: Target
    actor_loss: Array  # in a team, each member's

    def every(
        self,
        period: int,
        loss: Callable[[PyTree], tuple[Array, Array]],
        critic: PyTree,
        clock: Clock,
    ) -> "Delayed":
        """Move at every `period`-th update. `loss` gives what to minimise, and what to log."""

        def catch_up(old: Delayed) -> Delayed:
            actor, _, actor_loss = old.actor.minimise(loss, clock)
            target_actor = old.target_actor.following(actor.model, period)
            target_critic = old.target_critic.following(critic, period)
            return Delayed(actor, target_actor, target_critic, actor_loss)

        return once_in(period, clock, catch_up, self)
