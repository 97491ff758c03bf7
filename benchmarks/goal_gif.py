"""Draw the docs' picture of a learned goal: python benchmarks/goal_gif.py RUN OUT.gif"""

import sys

from PIL import Image

import rollick

policy, env = (
    rollick.load(sys.argv[1]),
    rollick.make("rollick/ScoreGoal-v0", render_mode="rgb_array"),
)
observation, _ = env.reset(seed=0)
frames, over = [], False
while not over:
    observation, _, terminated, truncated, info = env.step(policy(observation))
    frames.append(Image.fromarray(env.render()).quantize(16))
    over = terminated or truncated
print(f"{len(frames)} steps, goal: {info['goal']}")
durations = [50] * (len(frames) - 1) + [1000]
frames[0].save(sys.argv[2], save_all=True, append_images=frames[1:], duration=durations, loop=0)
