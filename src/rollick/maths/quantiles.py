"""Distributions of returns: on fixed atoms, and as quantiles."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.maths.losses import huber


def project(
    returns: Float[Array, "*batch sample"],
    probabilities: Float[Array, "*batch sample"],
    atoms: Float[Array, " atom"],
) -> Float[Array, "*batch atom"]:
    """Share each return's mass between its two nearest atoms (Bellemare et al. 2017, equation 7).

    The paper's floor and ceiling are one atom where a return lands exactly on it, which loses that
    mass. Here the upper atom is always the next after the lower.
    """
    last = len(atoms) - 1
    position = jnp.clip((returns - atoms[0]) * (last / (atoms[-1] - atoms[0])), 0, last)
    lower = jnp.minimum(position.astype(jnp.int32), last - 1)
    raised = (position - lower) * probabilities

    def gather_mass(lower: Array, kept: Array, raised: Array) -> Array:
        return jnp.zeros_like(atoms).at[lower].add(kept).at[lower + 1].add(raised)

    each = jnp.vectorize(gather_mass, signature="(sample),(sample),(sample)->(atom)")
    return each(lower, probabilities - raised, raised)


def midpoints(count: int) -> Float[Array, " fraction"]:
    return (jnp.arange(count) + 0.5) / count


def quantile_huber(
    quantiles: Float[Array, "*batch fraction"],
    fractions: Float[Array, "*#batch fraction"],
    targets: Float[Array, "*batch sample"],
    threshold: Array | float,
    chances: Float[Array, "*batch sample"] | None = None,
) -> Float[Array, "*batch"]:
    """Return the loss of every quantile against every target (Dabney et al. 2018b, equation 3).

    The targets are equally likely unless their `chances` are given.
    """
    error = targets[..., None, :] - quantiles[..., :, None]
    threshold = jnp.maximum(threshold, 1e-12)  # toward 0, this is the error's plain size
    size = huber(error, threshold) / threshold
    each = jnp.abs(fractions[..., :, None] - (error < 0)) * size
    return (each.mean(-1) if chances is None else (each * chances[..., None, :]).sum(-1)).sum(-1)


def lowest(values: Float[Array, "*batch sample"], count: int) -> Float[Array, "*batch kept"]:
    """Return the lowest values in rising order. Ranking so few is quicker than sorting on a CPU."""
    index, own, other = jnp.arange(values.shape[-1]), values[..., :, None], values[..., None, :]
    ranks = ((other < own) | ((other == own) & (index < index[:, None]))).sum(-1)
    return jnp.where(ranks[..., None, :] == index[:count, None], other, 0.0).sum(-1)


def cosines(fractions: Float[Array, "*batch"], count: int) -> Float[Array, "*batch cosine"]:
    return jnp.cos(jnp.pi * jnp.arange(1, count + 1) * fractions[..., None])


def edges_and_midpoints(
    widths: Float[Array, "*batch fraction"],
) -> tuple[Float[Array, "*batch fraction-1"], Float[Array, "*batch fraction"]]:
    """Return where slices of these widths meet, laid from 0 to 1, and the middle of each."""
    ends = jnp.cumsum(widths, -1)
    return ends[..., :-1], ends - widths / 2


def wasserstein_gradient(
    at_edges: Float[Array, "*batch edge"], at_midpoints: Float[Array, "*batch edge+1"]
) -> Float[Array, "*batch edge"]:
    """Return the 1-Wasserstein error's slope in each edge (Yang et al. 2019, proposition 1)."""
    return 2 * at_edges - at_midpoints[..., 1:] - at_midpoints[..., :-1]
