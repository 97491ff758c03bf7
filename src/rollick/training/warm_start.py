"""Starting a new run from another's weights, or from a correction of zero."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import KeyPath
from jaxtyping import PyTree

from rollick.errors import Refused
from rollick.loop.loop import Loop
from rollick.loop.state import RunState
from rollick.maths.trees import named, with_replaced
from rollick.networks.heads import PolicyNetworks, SquashedGaussianActor
from rollick.networks.layers import Dense
from rollick.networks.optimiser import Target, Trainable
from rollick.networks.preprocessor import Preprocessor
from rollick.policy.policy import Policy, contents_of

FIRST_SPREAD = 0.1  # of a random actor, as a share of the largest correction


def misfit(loop: Loop, shapes: RunState, policy: Policy, origin: str) -> Refused | None:
    """Return the reason why the policy's weights cannot be this run's, or None if they can."""
    ours = shapes.observer.preprocessor, loop.agent.policy_networks(shapes.agent)
    model = contents_of(policy).model
    theirs = model.preprocessor, model.policy_networks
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
            return None
        difference = "they differ in kind, activation or frames"
    return Refused(
        f"The networks of {origin} do not fit this run: {difference}. Use the same algorithm, "
        "spaces, network settings and normalisation; its config.toml has them."
    )


def adopt(
    loop: Loop, state: RunState, preprocessor: Preprocessor, policy_networks: PolicyNetworks
) -> RunState:
    """Put these weights and normalisers into the state. Optimisers and replay stay as they are."""
    agent = with_replaced(state.agent, loop.agent.policy_networks(state.agent), policy_networks)
    agent = loop.agent.after_warm_start(jax.tree.map(jnp.array, agent))

    def is_holder(node: object) -> bool:
        return isinstance(node, Trainable | Target)

    holders = jax.tree.leaves_with_path(agent, is_leaf=is_holder)
    online = {_role(path): x.model for path, x in holders if isinstance(x, Trainable)}

    def catch_up(path: KeyPath, node: PyTree) -> PyTree:
        if not isinstance(node, Target):
            return node
        form: object = jax.tree.structure(node.model)
        alike = {role: x for role, x in online.items() if form == jax.tree.structure(x)}
        twin = alike.get(_role(path), [*alike.values()][-1])
        return Target(jax.tree.map(jnp.array, twin), node.waited, node.tau, node.period)

    return state._replace(
        agent=jax.tree.map_with_path(catch_up, agent, is_leaf=is_holder),
        observer=state.observer._replace(preprocessor=jax.tree.map(jnp.array, preprocessor)),
    )


def start_at_zero(loop: Loop, state: RunState) -> RunState:
    """Make the actor give no correction to its base, and explore only a little about it."""
    networks = loop.agent.policy_networks(state.agent)
    actor, last = networks.actor, networks.actor.mlp.layers[-1]
    zero = jax.tree.map(jnp.zeros_like, last)
    if isinstance(actor, SquashedGaussianActor):
        zero = Dense(zero.weight, zero.bias.at[len(zero.bias) // 2 :].set(math.log(FIRST_SPREAD)))
    networks = eqx.tree_at(lambda x: x.actor.mlp.layers[-1], networks, zero)
    return adopt(loop, state, state.observer.preprocessor, networks)


def _role(path: KeyPath) -> str:
    """Among networks of one shape, `target_critic` follows the one called `critic`."""
    return jax.tree_util.keystr(path[-1:], simple=True).removeprefix("target_")
