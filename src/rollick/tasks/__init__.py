"""Environments written in JAX, which run inside the compiled loop.

Naming one imports nothing, so that `import rollick` never waits for JAX.
"""

# Each is a JaxEnv. A team's is a JaxTeam, which Gymnasium's registry cannot hold.
TEAMS = {
    "rollick/Spread-v0": "rollick.tasks.particles:Spread",
    "rollick/Deception-v0": "rollick.tasks.particles:Deception",
    "rollick/Tennis-v0": "rollick.tasks.tennis:Tennis",
}
