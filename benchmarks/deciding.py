"""How often a comparison's interval covers the truth, and how well small trees play.

python benchmarks deciding coverage
python benchmarks deciding trees FOLDER [SEED ...]    # trains what FOLDER lacks
"""

import sys
from pathlib import Path

import rollick

ROOT = Path(__file__).parents[1]
SHOP = {"env": f"{ROOT}/examples/inventory.py:make_env", "env_args": {"box": True}}
# As in docs/deciding.md.
SAC = {"gamma": 0.9, "hidden": (64, 64), "num_envs": 4, "updates_per_step": 0.5}
SAC |= {"learning_rate": "linear 2e-3 2e-5", "steps": 60_000}
TASKS = {"pole": ("ppo", {"env": "CartPole-v1"}, {}, 8), "shop": ("sac", SHOP, SAC, 32)}


def coverage() -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    import test_comparing

    for kind in test_comparing.DIFFERENCES:
        print(kind, sum(test_comparing.coverage(kind, seed) for seed in range(3)) / 30)


def trees(runs: Path, seeds: list[int]) -> None:
    for seed in seeds:
        for name, (algorithm, env, settings, leaves) in TASKS.items():
            if not (out := runs / f"{name}-{seed}").exists():
                rollick.train(algorithm, seed=seed, out=out, quiet=True, **env, **settings)
            result = rollick.explain(rollick.load(out), leaves=leaves, **env)
            tree, (policy,) = result.comparison, result.comparison.against
            print(
                f"{name}, seed {seed}: {result.leaves} leaves score {tree.mean_return:,.0f}, "
                f"and the policy {policy.mean_return:,.0f}",
                flush=True,
            )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["coverage"]:
            coverage()
        case ["trees", folder, *seeds]:
            trees(Path(folder), list(map(int, seeds)) or [0, 1, 2])
        case _:
            sys.exit(__doc__)
