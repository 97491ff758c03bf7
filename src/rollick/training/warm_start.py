"""Starting a new run from another's weights."""

from typing import Any

import jax
import jax.numpy as jnp

from rollick.errors import Refused
from rollick.nets.heads import Behaviour
from rollick.nets.optimiser import Target, Trainable
from rollick.nets.perception import Perception
from rollick.policy.policy import Policy
from rollick.training.checkpoint import named
from rollick.training.loop import Loop, RunState


def check_fits(loop: Loop, shapes: RunState, policy: Policy, origin: str) -> None:
    ours = shapes.perception, loop.agent.behaviour(shapes.agent)
    theirs = policy._model.perception, policy._model.behaviour
    here, there = (
        {name[2:]: x.shape for name, x in named(side).items()} for side in (ours, theirs)
    )
    for name in sorted(here.keys() | there.keys()):
        if here.get(name) != there.get(name):
            difference = (
                f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here"
            )
            break
    else:
        if len({jax.tree.structure(ours), jax.tree.structure(theirs)}) == 1:
            return
        difference = "they differ in kind, activation or frames"
    raise Refused(
        f"The networks of {origin} do not fit this run: {difference}. Use the same algorithm, "
        "spaces, network settings and normalisation; its config.toml has them."
    )


def adopt(loop: Loop, state: RunState, perception: Perception, behaviour: Behaviour) -> RunState:
    """The state with these weights and normalisers. Optimisers and replay stay as they are."""
    ours, theirs = (jax.tree.leaves(x) for x in (loop.agent.behaviour(state.agent), behaviour))
    replacements = {id(old): new for old, new in zip(ours, theirs, strict=True)}
    agent = jax.tree.map(lambda leaf: jnp.array(replacements.get(id(leaf), leaf)), state.agent)
    agent = loop.agent.adopted(agent)

    def is_holder(node: Any) -> bool:
        return isinstance(node, Trainable | Target)

    holders = jax.tree.leaves(agent, is_leaf=is_holder)
    online = {jax.tree.structure(x.model): x.model for x in holders if isinstance(x, Trainable)}

    def caught_up(node: Any) -> Any:
        if not isinstance(node, Target):
            return node
        twin = jax.tree.map(jnp.array, online[jax.tree.structure(node.model)])
        return Target(twin, node.waited, node.tau, node.period)

    return state._replace(
        agent=jax.tree.map(caught_up, agent, is_leaf=is_holder),
        perception=jax.tree.map(jnp.array, perception),
    )
