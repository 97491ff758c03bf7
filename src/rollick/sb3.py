"""What each name of Stable-Baselines3's becomes in rollick.

The refusals and the manual's page are both made from this table. It follows SB3 2.9, with
SB3-Contrib and the RL Zoo. A word in backticks is one of rollick's own.
"""

import functools
import inspect
import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NamedTuple, ParamSpec, TypeVar

from rollick.errors import Refused, flag

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class Counterpart(NamedTuple):
    names: str  # with spaces between
    text: str
    only_with: str = ""  # for a name that has two meanings, a setting that tells them apart


# One row to a line, as on the page.
# fmt: off
COUNTERPARTS: dict[str, tuple[Counterpart, ...]] = {
    "Calls": (
        Counterpart("policy MlpPolicy CnnPolicy MultiInputPolicy", 'Leave the policy out, since the network follows from the observation: `rollick.train("ppo", env, steps=100_000)`.'),
        Counterpart("learn", 'Call `rollick.train("ppo", env, steps=100_000)`, or to go on, `rollick.resume(path, steps=200_000)` with the new total.'),
        Counterpart("predict", "Call the policy itself: `action = policy(observation)`. Call `policy.reset()` as each episode starts."),
        Counterpart("deterministic", "A policy is greedy unless asked: `policy(observation, seed=1)` samples, as does `stochastic=True` in an evaluation."),
        Counterpart("save save_replay_buffer load_replay_buffer", "A run saves itself, with its replay, in the folder `out`."),
        Counterpart("load custom_objects", "`rollick.load(path)` gives the policy, and needs no environment. `rollick.resume(path)` trains on."),
        Counterpart("set_parameters set_env trained_agent -i", "Start a run from another's weights with `init_from`, or continue it with `rollick resume`."),
        Counterpart("evaluate_policy", "Call `rollick.evaluate(policy, env, episodes=10)`, which gives `mean_return` and `returns`."),
        Counterpart("check_env", "Run `rollick check ENV`."),
        Counterpart("total_timesteps n_timesteps -n", "Give `steps`."),
        Counterpart("reset_num_timesteps", "`rollick.resume` keeps the count, and `init_from` starts a new one."),
        Counterpart("log_interval", "Give `log_every`, in steps."),
        Counterpart("verbose progress_bar progress -P", "Progress is shown unless you give `quiet=True`."),
        Counterpart("tensorboard_log tb_log_name log_folder -tb -f", "TensorBoard's files are always written, in the folder `out`."),
        Counterpart("stats_window_size", "Give `window`."),
    ),
    "Algorithms": (
        Counterpart("A2C use_rms_prop rms_prop_eps", "Train ppo with `epochs=1`, `rollout_steps=5`, `gae_lambda=1`, `normalise_advantages=False` and a `batch_size` of the whole rollout. The optimiser is Adam."),
        Counterpart("RecurrentPPO ppo_lstm MlpLstmPolicy CnnLstmPolicy lstm_hidden_size", 'Train ppo with `memory="lstm"` and `memory_size`.'),
        Counterpart("MaskablePPO ActionMasker", "Train ppo. An environment's `action_masks()` is found and used by itself."),
        Counterpart("TRPO", "There is none. The nearest is ppo with `target_kl`."),
        Counterpart("HER HerReplayBuffer replay_buffer_class replay_buffer_kwargs goal_selection_strategy", 'For hindsight replay, give `hindsight="future"` or `hindsight="final"`.'),
        Counterpart("n_sampled_goal", "Give `hindsight_share`, as n / (n + 1)."),
    ),
    "Hyperparameters": (
        Counterpart("n_steps", "For PPO, give `rollout_steps`, which also counts each environment's.", "rollout_steps"),
        Counterpart("n_steps", "For a method with replay, give `n_step`.", "n_step"),
        Counterpart("n_epochs", "Give `epochs`."),
        Counterpart("ent_coef", "For PPO, give `entropy_coefficient`.", "entropy_coefficient"),
        Counterpart("ent_coef", "For SAC and TQC, give `temperature`. It is learned from there, as with auto_0.1, unless you give `learn_temperature=False`.", "temperature"),
        Counterpart("vf_coef", "Give `value_coefficient`."),
        Counterpart("clip_range_vf", "Give `value_clip_range`. It takes the larger of the clipped and the plain loss, where SB3 takes the clipped."),
        Counterpart("normalize_advantage", "Give `normalise_advantages`. It standardises over the rollout, where SB3 does over a minibatch."),
        Counterpart("train_freq gradient_steps", "Give `updates_per_step`, as gradient_steps / (train_freq x n_envs), or 1 for gradient_steps=-1. To save them up as SB3 does, give `update_every` as train_freq x n_envs."),
        Counterpart("target_update_interval", "For DQN, give `target_every`, in steps. For SAC, divide `tau` by it."),
        Counterpart("exploration_fraction exploration_initial_eps exploration_final_eps", 'Give all three as one schedule: `epsilon="linear 1 0.05 10%"`.'),
        Counterpart("action_noise NormalActionNoise OrnsteinUhlenbeckActionNoise noise_type noise_std", 'Give its sigma as `noise`, with `noise_kind="gaussian"` or `noise_kind="ou"`.'),
        Counterpart("policy_delay", "Give `actor_every`."),
        Counterpart("target_policy_noise", "Give `target_noise`."),
        Counterpart("target_entropy=auto", "Leave `target_entropy` out, for minus the action's size."),
        Counterpart("top_quantiles_to_drop_per_net", "Give `dropped_quantiles`."),
        Counterpart("use_sde sde_sample_freq use_sde_at_warmup", 'There is no gSDE. With replay, `noise` with `noise_kind="ou"` also explores smoothly.'),
        Counterpart("optimize_memory_usage handle_timeout_termination", "Leave it out. Replay stores each frame once, and always bootstraps past a time limit."),
        Counterpart("linear_schedule LinearSchedule get_linear_fn", 'A schedule is text, and not a function: `learning_rate="linear 3e-4 0"`.'),
    ),
    "Networks": (
        Counterpart("policy_kwargs", "Give its entries as settings: net_arch is `hidden`, activation_fn is `activation`, and features_extractor_class is `network`."),
        Counterpart("net_arch", "Give `hidden`, and for another vf or qf, `critic_hidden`."),
        Counterpart("activation_fn", 'Give its name, as in `activation="tanh"`.'),
        Counterpart("ortho_init", 'Give `initialisation="orthogonal"`, or for False `initialisation="fan-in"`.'),
        Counterpart("log_std_init", "For PPO, give `log_std`."),
        Counterpart("features_extractor_class features_extractor_kwargs", "Give `network`, a function that makes an Equinox module."),
        Counterpart("share_features_extractor normalize_images", "Leave it out. The actor and the critic share one torso, and images are always scaled."),
        Counterpart("optimizer_class optimizer_kwargs", "The optimiser is Adam, with `adam_betas`, `adam_epsilon` and `weight_decay`."),
        Counterpart("n_critics n_quantiles", "Give `critics` for TQC, and `quantiles`. SAC and TD3 have two critics."),
    ),
    "Environments": (
        Counterpart("n_envs make_vec_env DummyVecEnv", "Give the single environment's id, class or function, with `num_envs`."),
        Counterpart("SubprocVecEnv vec_env vec_env_cls", "Give the single environment, with `num_envs` and the number of processes as `workers`."),
        Counterpart("VecNormalize normalize norm_obs norm_reward clip_obs clip_reward", "Give `normalise_observations` and `normalise_rewards`. The statistics are saved inside the policy."),
        Counterpart("VecFrameStack n_stack", "Give `frame_stack`."),
        Counterpart("make_atari_env AtariWrapper VecTransposeImage", "Give the id, such as ALE/Pong-v5. Atari's preprocessing and the order of an image's axes are seen to."),
        Counterpart("Monitor VecMonitor info_keywords", "Leave it out. Returns, lengths and the numbers in `info` are logged."),
        Counterpart("VecVideoRecorder", "Give `video_every`, or run `rollick play RUN --video play.gif`."),
        Counterpart("env_kwargs", "Give `env_args`."),
        Counterpart("eval_env_kwargs", "Give `eval_env_args`."),
        Counterpart("wrapper_class env_wrapper", "Give a function that makes the wrapped environment, as file.py:name."),
    ),
    "Callbacks": (
        Counterpart("EvalCallback eval_freq n_eval_episodes best_model_save_path", "Training evaluates by `eval_every` and `eval_episodes`, and keeps its best policy. An evaluation by itself takes `episodes`."),
        Counterpart("CheckpointCallback save_freq", "Give `checkpoint_every`, with `keep_policies=True` to keep each."),
        Counterpart("StopTrainingOnRewardThreshold reward_threshold", "Give `stop_at`."),
        Counterpart("StopTrainingOnMaxEpisodes", "Give `episodes`."),
        Counterpart("CallbackList", "Give a list."),
        Counterpart("BaseCallback StopTrainingOnNoModelImprovement", "Subclass `rollick.Callback`, whose hooks are given the run. `run.stop(reason)` ends it."),
        Counterpart("_on_step on_step EveryNTimesteps", "Write `on_steps(self, run)`, and set `every` to the steps between calls."),
        Counterpart("_on_rollout_end on_rollout_end _on_rollout_start", "Write `on_steps(self, run)` with `every` as a rollout's steps, or `on_metrics(self, run, line)`."),
        Counterpart("_on_training_start on_training_start", "Write `on_start(self, run)`."),
        Counterpart("_on_training_end on_training_end", "Write `on_finish(self, run)`."),
        Counterpart("num_timesteps model logger", "A hook has `run.steps`, `run.policy` and `run.log(name, value)`."),
        Counterpart("training_env env_method set_attr get_attr", "A hook has `run.call(name, ...)`, `run.set(name, value)` and `run.get(name)`."),
    ),
    "The RL Zoo": (
        Counterpart("algo env", 'Name both first, with no keyword: `rollick train ppo CartPole-v1`, or `rollick.train("ppo", env)`.'),
        Counterpart("hyperparams -params", "Each is a flag of its own, as in `--learning-rate 1e-3`."),
        Counterpart("conf_file -conf", "Give a TOML file as `config`. Tuned presets are taken by themselves."),
        Counterpart("gym_packages", "Name the environment as module:id."),
        Counterpart("num_threads", "Give `threads`."),
        Counterpart("track wandb_project_name WandbCallback", "Give `wandb=True`, and the project in $WANDB_PROJECT."),
        Counterpart("optimize_hyperparameters -optimize n_trials n_jobs", "Run `rollick tune`, with `--vary`, `--trials` and `--jobs`."),
        Counterpart("enjoy load_best", "Run `rollick play RUN` or `rollick eval RUN`, which take the best policy."),
    ),
}
# fmt: on


def advice(name: str, settings: Collection[str] = (), as_flags: bool = False) -> str:
    """Return sentences, with a leading space, on what this name becomes. Empty if it is not SB3's.

    `settings` are those that could be given in its place.
    """
    rows = [
        row
        for section in COUNTERPARTS.values()
        for row in section
        if _spelled(name) in map(_spelled, row.names.split())
    ]
    fitting = [row for row in rows if row.only_with in settings] or rows

    def quoted(code: re.Match[str]) -> str:
        setting, _, value = code[1].partition("=")
        if not (as_flags and setting in settings):
            return code[1]
        words = {"": "", "True": "", "False": "false"}.get(value, value.strip('"'))
        return f"{flag(setting)} {words}".rstrip()

    text = re.sub("`(.+?)`", quoted, " ".join(row.text for row in fitting))
    return f" In place of Stable-Baselines3's {name}: {text}" if text else ""


def _spelled(name: str) -> str:
    return name.removeprefix("--").lower().replace("-", "_")


def advice_on(thing: object) -> str:
    """Give the advice for the class of one of SB3's objects, or else for its nearest base."""
    return next(filter(None, (advice(base.__name__) for base in type(thing).__mro__)), "")


def explains_keywords(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Have a function refuse a keyword of SB3's by naming its counterpart."""
    own = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Answer:
        for name in keywords:
            if name not in own and (hint := advice(name)):
                hint = advice(function.__name__) or hint
                raise Refused(f"{function.__name__} takes no {name}.{hint}")
        return function(*arguments, **keywords)

    return checked


class ExplainsAttributes:
    """With this base, asking for an attribute of SB3's gives its counterpart in the error."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            try:
                return object.__getattribute__(self, name)
            except AttributeError as error:
                if hint := advice(name):
                    raise AttributeError(f"{error}.{hint}") from None
                raise
