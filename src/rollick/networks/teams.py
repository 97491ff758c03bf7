"""In a team's networks, members that are alike form a group, which runs as one mapped call."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from rollick.core import GONE, PLAYING, Choices, Member, Observation, Spec, View
from rollick.networks.heads import Network
from rollick.networks.layers import Architecture, Dense
from rollick.networks.torso import Torso

# Makes the head of a member's network, from the member, the number of features and a key.
MakeHead = Callable[[Member, int, Array], eqx.Module]
Tree = TypeVar("Tree")


def seen_by(member: Member, observation: Observation) -> Observation:
    view, recurrent_state = member.view, observation.memory
    vector = observation.vector
    runs = [] if vector is None else [vector[..., start:stop] for start, stop in view.runs]
    images = tuple(observation.images[index] for index in view.images)
    memory = recurrent_state and dataclasses.replace(
        recurrent_state, carry=recurrent_state.carry[..., member.index, :]
    )
    lists = tuple(observation.lists[index] for index in view.lists or ())
    vector = jnp.concatenate(runs, -1) if runs else None
    return Observation(vector, images, None, None, memory, lists)


def mask_of(member: Member, mask: Array | None) -> Array | None:
    return None if mask is None else mask[..., member.option : member.option + member.actions.size]


def action_of(member: Member, action: Array) -> Array:
    own = action[..., member.column : member.column + member.actions.columns]
    return own.astype(jnp.int32) if isinstance(member.actions, Choices) else own


def encode_action(member: Member, action: Array) -> Float[Array, "*batch option"]:
    """Return a member's part of the action as a critic reads it, with each choice one-hot."""
    own = action_of(member, action)
    if not isinstance(member.actions, Choices):
        return own
    sizes = enumerate(member.actions.sizes)
    return jnp.concatenate([jax.nn.one_hot(own[..., index], size) for index, size in sizes], -1)


def _stack(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


class MemberGroup(eqx.Module):
    """A group has a network for each member, stacked along a first axis, or one that they share.

    A shared network is told which member it is playing, by a one-hot after the features.
    """

    network: Network
    members: tuple[Member, ...] = eqx.field(static=True)
    shared: bool = eqx.field(static=True)

    def map(self, function: Callable[..., Tree], observation: Observation, *each: PyTree) -> Tree:
        def one(network: Network, own: Observation, identity: Array, *arguments: PyTree) -> Tree:
            features = network.torso(own)
            if self.shared:
                identity = jnp.broadcast_to(identity, (*features.shape[:-1], len(identity)))
                features = jnp.concatenate([features, identity], -1)
            return function(network.head, features, *arguments)

        return self.over(one, observation, jnp.eye(len(self.members)), *each)

    def over(self, function: Callable[..., Tree], observation: Observation, *each: PyTree) -> Tree:
        """Return `function(network, observation, *each)` of every member, along a first axis."""
        common = len({member.view for member in self.members}) == 1 and observation.memory is None
        views = [seen_by(member, observation) for member in self.members[: 1 if common else None]]
        axes = None if self.shared else 0, None if common else 0, *[0] * len(each)
        return jax.vmap(function, axes)(self.network, views[0] if common else _stack(views), *each)

    def alone(self, place: int) -> Network:
        """Return the network of the member at this place, as an ordinary one."""
        if not self.shared:
            return jax.tree.map(lambda leaf: leaf[place], self.network)
        torso, head = self.network
        first = head.mlp.layers[0]
        layer = Dense(first.weight[: torso.size], first.bias + first.weight[torso.size + place])
        return Network(torso, eqx.tree_at(lambda head: head.mlp.layers[0], head, layer))


class Groups(eqx.Module):
    groups: tuple[MemberGroup, ...]

    @staticmethod
    def create(
        members: Sequence[Member],
        spec: Spec,
        architecture: Architecture,
        shared: bool,
        head: MakeHead,
        key: Array,
        summary: int | None = None,
        apart: Callable[[Member], Hashable] = lambda member: None,
    ) -> "Groups":
        """Members are alike if their side, shapes and actions are, and what `apart` gives."""
        alike: dict[tuple[Spec, str, Hashable], list[Member]] = {}
        for member in members:
            pictures = tuple(spec.pictures[index] for index in member.view.images)
            lists = tuple(spec.lists[index] for index in member.view.lists or ())
            own = Spec(member.view.width, pictures, member.actions, spec.num_envs, lists=lists)
            alike.setdefault((own, member.side, apart(member)), []).append(member)

        def group(own: Spec, members: list[Member], key: Array) -> MemberGroup:
            def network(key: Array) -> Network:
                torso_key, head_key = jax.random.split(key)
                torso = Torso.create(own, architecture, torso_key, summary)
                inputs = torso.size + shared * len(members)
                return Network(torso, head(members[0], inputs, head_key))

            keys = jax.random.split(key, len(members))
            return MemberGroup(
                network(key) if shared else jax.vmap(network)(keys), (*members,), shared
            )

        keys = jax.random.split(key, len(alike))
        pairs = zip(alike.items(), keys, strict=True)
        return Groups(tuple(group(own, members, key) for ((own, *_), members), key in pairs))

    @property
    def members(self) -> list[Member]:
        return sorted((x for group in self.groups for x in group.members), key=lambda x: x.index)

    def each(
        self,
        function: Callable[..., Tree],
        observation: Observation,
        *arguments: Callable[[Member], Array | None],
    ) -> list[Tree]:
        """Return `function(head, features, *arguments)` of every member, in the team's order."""
        results = {}
        for group in self.groups:
            stacks = (_stack([of(member) for member in group.members]) for of in arguments)
            mapped = group.map(function, observation, *stacks)
            for place, member in enumerate(group.members):
                results[member.index] = jax.tree.map(lambda x, place=place: x[place], mapped)
        return [results[index] for index in range(len(results))]


class Whole(eqx.Module):
    """A team's torso passes the observation on, since each member has a torso of its own."""

    def __call__(self, observation: Observation) -> Observation:
        return observation


class TeamActor(eqx.Module):
    actors: Groups

    def distribution(self, observation: Observation, mask: Array | None = None) -> "Independent":
        return Independent(self.actors, observation._replace(mask=mask))

    def blank(self, num_envs: int) -> Array | None:
        own = self.actors.groups[0].network.torso.blank(num_envs)
        return None if own is None else jnp.stack([own] * len(self.actors.members), 1)

    def remembered(self, observation: Observation) -> Float[Array, "env member unit"]:
        """A member that is not there remembers nothing."""
        carries: dict[int, Array] = {}
        for group in self.actors.groups:
            each = group.over(lambda network, own: network.torso.remembered(own), observation)
            carries |= {member.index: each[place] for place, member in enumerate(group.members)}
        there = jnp.asarray(observation.status != GONE)
        return jnp.stack([carries[index] for index in sorted(carries)], 1) * there[..., None]


class Independent(NamedTuple):
    """Each member has a distribution over its own action, given what it alone sees."""

    actors: Groups
    observation: Observation

    def _each(
        self, read: Callable[..., Tree], *arguments: Callable[[Member], Array | None]
    ) -> list[Tree]:
        return self.actors.each(
            lambda head, features, mask, *rest: read(head.distribution(features, mask), *rest),
            self.observation,
            lambda member: mask_of(member, self.observation.mask),
            *arguments,
        )

    def mode(self) -> Array:
        return jnp.concatenate(self._each(lambda own: own.mode()), -1, jnp.float32)

    def sample(self, key: Array) -> Array:
        keys = jax.random.split(key, len(self.actors.members))
        actions = self._each(lambda own, key: own.sample(key), lambda member: keys[member.index])
        return jnp.concatenate(actions, -1, jnp.float32)

    def assess(self, action: Array) -> tuple[Float[Array, "*batch member"], ...]:
        """Return each member's log-probability of its own action, and its entropy."""
        pairs = self._each(
            lambda own, action: (own.log_probability(action), own.entropy()),
            lambda member: action_of(member, action),
        )
        return tuple(jnp.stack(column, -1) for column in zip(*pairs, strict=True))


class TeamValues(eqx.Module):
    """These critics give each member's value of a state."""

    critics: Groups

    def __call__(self, observation: Observation) -> Float[Array, "*batch member"]:
        return jnp.stack(self.critics.each(lambda head, features: head(features), observation), -1)

    def value(self, observation: Observation, action: Array) -> Float[Array, "*batch member"]:
        return self(observation)


class TeamCritics(eqx.Module):
    """These critics value everyone's action for each member, or a `local` member's own."""

    critics: Groups
    local: tuple[int, ...] = eqx.field(static=True)

    def __call__(
        self, observation: Observation, actions: Sequence[Array], own: Sequence[Array] | None = None
    ) -> Float[Array, "*batch member"]:
        """With `own`, each critic sees that in place of its own member's action."""
        joint = jnp.concatenate(list(actions), -1)

        def shown(member: Member) -> Array:
            if member.index in self.local:
                return (own or actions)[member.index]
            place = slice(member.option, member.option + member.actions.size)
            return joint.at[..., place].set(own[member.index]) if own else joint

        values = self.critics.each(lambda head, *inputs: head.value(*inputs), observation, shown)
        return jnp.stack(values, -1)

    def encode(self, action: Array, acting: Array) -> list[Array]:
        """Return each member's action, or zeros where it is not `acting`."""
        return [encode_action(x, action) * acting[..., x.index, None] for x in self.critics.members]

    def value(self, observation: Observation, action: Array) -> Float[Array, "*batch member"]:
        return self(observation, self.encode(action, jnp.equal(observation.status, PLAYING)))  # type: ignore[arg-type]


def central(member: Member, state: View) -> Member:
    return dataclasses.replace(member, view=state)
