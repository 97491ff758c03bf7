"""Play the stand-in game with the makers' own client, and write what it read to a JSON file.

Their client listens on every interface, so this runs only where loopback is the one there is.
"""

import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from unity_game import DISCRETE, NAME, OLD

REPORTS = 36


def action(vector):
    return [2 * int(vector[0] > 0)] if DISCRETE else [vector[0] / 2, -vector[1]]


def seen(arrays):
    """Images as bytes, with their channels last."""
    *images, vector = arrays
    images = [x if OLD else np.moveaxis(x, 0, -1) for x in images]
    return [*((255 * x).round().astype(int).ravel().tolist() for x in images), vector.tolist()]


def play_new(note):
    from mlagents_envs.base_env import ActionTuple
    from mlagents_envs.environment import UnityEnvironment

    env = UnityEnvironment()
    env.reset()
    for _ in range(REPORTS):
        asking, ended = env.get_steps(NAME)
        for step in ended.values():
            note(
                step.agent_id,
                seen(step.obs),
                step.reward,
                ("terminated", "truncated")[int(step.interrupted)],
            )
        for step in asking.values():
            legal = (~step.action_mask[0]).tolist() if DISCRETE else None
            note(step.agent_id, seen(step.obs), step.reward, None, legal)
        actions = np.array([action(x) for x in asking.obs[-1]]).reshape(-1, 2 - DISCRETE)
        env.set_actions(NAME, ActionTuple(discrete=actions) if DISCRETE else ActionTuple(actions))
        env.step()
    env.close()


def play_old(note):
    from unityagents import UnityEnvironment

    env = UnityEnvironment()
    info = env.reset()[NAME]
    for _ in range(REPORTS):
        for row, agent in enumerate(info.agents):
            shown = seen([x[row] for x in (*info.visual_observations, info.vector_observations)])
            if info.local_done[row]:
                note(
                    agent,
                    None,
                    info.rewards[row],
                    ("terminated", "truncated")[info.max_reached[row]],
                )
            note(agent, shown, 0 if info.local_done[row] else info.rewards[row], None)
        info = env.step(np.array([action(x) for x in info.vector_observations]))[NAME]
    env.close()


def main(out):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    read = {}
    script = str(Path(__file__).with_name("unity_game.py"))
    game = subprocess.Popen([sys.executable, script, "--port", "5005", "--mlagents-port", "5004"])

    def note(agent, observation, reward, end, legal=None):
        read.setdefault(str(agent), []).append([observation, float(reward), end, legal])

    try:
        (play_old if OLD else play_new)(note)
        game.wait(10)
    finally:
        game.kill()
    Path(out).write_text(json.dumps(list(read.values()), separators=(",", ":")))


if __name__ == "__main__":
    main(sys.argv[1])
