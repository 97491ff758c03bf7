"""The names that a checkpoint gives the arrays of a run's state.

They are a format. A field may be renamed in the code, and then keeps its old name here.
"""

# Matched from a path's start and in order, since users' own names lie under agent and env.
PREFIXES = {
    "buffer.schedule.": "experience.debt.",
    "buffer.": "experience.",
    "observer.preprocessor.moments.sample_count.": "perception.moments.seen.",
    "observer.preprocessor.": "perception.",
    "observer.": "",
    "reward_normaliser.moments.sample_count.": "return_scale.moments.seen.",
    "reward_normaliser.": "return_scale.",
    "pending_batches": "owed",
    "metric_sums.values": "tally",
    "extensions.random_actions.": "hold.",
    "extensions.lagrangian.": "lagrangian.",
    "extensions.guide.": "guide.",
    "agent.evolution.queue.": "agent.evolution.rota.",
}
BUFFER, ENV, METRIC_SUMS = "experience.", "env.", "tally"


def stored(path: str) -> str:
    prefix = next((prefix for prefix in PREFIXES if path.startswith(prefix)), None)
    return path if prefix is None else PREFIXES[prefix] + path.removeprefix(prefix)
