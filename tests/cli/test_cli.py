import json
import os
import pty
import subprocess
import sys
import venv
from pathlib import Path

import gymnasium
import pytest
from helpers import COMMAND, PROBES, as_flags, command, slow, small

import rollick
from rollick.agents import ALGORITHMS
from rollick.cli import main
from rollick.config import file as config_file

QUICK = as_flags({k: v for k, v in small("dqn", steps=500, eval_every=250).items() if k != "quiet"})


def test_help_and_import_load_nothing_heavy():
    script = "import sys, rollick.cli; rollick.cli.main(['--help']); "
    script += "print({'jax', 'matplotlib'} & {*sys.modules})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("usage: rollick")
    assert done.stdout.endswith("set()\n")


def test_training_imports_nothing_that_only_statistics_and_pictures_need():
    script = "import sys, rollick.cli.training; "
    script += "print({'matplotlib', 'scipy.optimize', 'scipy.stats', 'sklearn'} & {*sys.modules})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "set()\n"


def test_an_algorithms_help_shows_its_own_settings_and_claims_no_device():
    # JAX fails at the first use of a platform that does not exist.
    done = command("train", "sac", "--help", env=os.environ | {"JAX_PLATFORMS": "absent"})
    assert done.returncode == 0, done.stderr
    assert "--target-entropy" in done.stdout
    assert "--epochs" not in done.stdout


def test_list_shows_every_algorithm_with_its_actions_and_presets(capsys):
    assert main(["list"]) == 0
    shown = capsys.readouterr().out
    assert all(f"\n{name} " in f"\n{shown}" for name in ALGORITHMS)
    assert "actions: continuous\n       presets: default, plain, Pendulum-v1" in shown


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train ppo", "Give an environment"),
        ("train pop CartPole-v1", "Did you mean ppo?"),
        ("train ppo Cartpole-v1", "Did you mean CartPole-v1?"),
        ("train ppo CartPole-v1 --gama 0.9", "Did you mean --gamma?"),
        ("train ppo CartPole-v1 --gamma 1.5", "at most 1"),
        ("train ppo CartPole-v1 --steps -1e3", "at least 1"),
        ("train ppo CartPole-v1 --steps", "expected one argument"),
        ("train ppo CartPole-v1 --tau 0.1", "It belongs to dqn"),
        ("train ppo CartPole-v1 --preset Acrobat-v1", "Did you mean Acrobot-v1?"),
        ("train ppo Pendulum-v1 --env-args gravity=3", "It takes: render_mode, g."),
        ("train ppo Pendulum-v1 --env-args g='9.8'", "without quotes"),
        ("train ppo CartPole-v1 --env-args loose", "name=value"),
        ("train ppo CartPole-v1 --workers 4 --num-envs 2", "Use --num-envs 4"),
        ("train ppo CartPole-v1 --eval-env Acrobot-v1", "spaces that it was trained on"),
        ("train ppo CartPole-v1 --reward-function absent.py:f", "There is no file"),
        ("train sac CartPole-v1", "sac needs continuous actions"),
        ("train ppo absent.py:make", "There is no file"),
        ("train ppo absent:make", "There is no module absent"),
        (f"train ppo {PROBES}:Chian", "Did you mean Chain?"),
        (f"train ppo {PROBES}", "Say which class or function"),
        ("train ppo os:getcwd", "which has no reset"),
        ("train --config absent.toml", "Cannot read absent.toml"),
        ("eval absent", "There is no absent"),
        ("resume absent", "not a folder"),
    ],
    ids=lambda value: value.replace(PROBES, "probes.py"),
)
def test_bad_input_gets_one_plain_message_and_leaves_nothing(words, message, capsys):
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().iterdir())


def test_a_missing_extra_is_refused_with_its_install_line(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    monkeypatch.setitem(sys.modules, gymnasium.spec("Hopper-v5").entry_point.split(":")[0], None)
    assert main(["train", "sac", "Hopper-v5"]) == 2
    assert 'pip install ".[mujoco]"' in capsys.readouterr().err


def test_train_then_eval_and_a_run_is_never_overwritten(capsys):
    words = [
        "train",
        "--no-double",
        "DQN",
        f"{PROBES}:Chain",
        *QUICK,
        "--layer_norm",
        "--stop-at=1e3",
    ]
    words += ["--env-args", "nested=true", "--out", "run"]
    assert main(words) == 0
    shown = capsys.readouterr().out
    assert "dqn on Chain" in shown
    assert "evaluation 3" in shown
    assert "\x1b" not in shown
    written = config_file.read("run")
    assert written.env_args == {"nested": True}
    assert (
        written.settings.items() >= {"double": False, "layer_norm": True, "stop_at": 1000}.items()
    )

    assert main(["eval", "run", "--episodes", "4", "--best", "--json"]) == 0
    assert (
        json.loads(capsys.readouterr().out).items()
        >= {"mean_return": 3, "returns": [3] * 4}.items()
    )
    assert main(["eval", "run/policy.safetensors", "--max-episode-steps", "2"]) == 0
    assert "mean return 2 +- 0 over 100 episodes" in capsys.readouterr().out

    before = Path("run/policy.safetensors").stat().st_mtime_ns
    assert main(words) == 2
    assert "rollick resume run" in capsys.readouterr().err
    assert Path("run/policy.safetensors").stat().st_mtime_ns == before


def test_a_run_outlives_the_reader_of_its_output():
    words = [*COMMAND, "train", "dqn", f"{PROBES}:Chain", *QUICK, "--out", "run"]
    process = subprocess.Popen(words, stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait() == 0
    assert rollick.load("run").about["step"] == 500


@slow
def test_a_clean_install_runs_the_first_example_on_any_seed():
    venv.create("clean", with_pip=True)
    subprocess.run(["clean/bin/pip", "install", "--quiet", Path(__file__).parents[2]], check=True)
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for out, seed in (("a", []), ("b", ["--seed", str(2**32 - 1)])):
        for words in (
            ["train", "ppo", "CartPole-v1", "--out", out, *seed],
            ["eval", out, "--json"],
        ):
            done = subprocess.run(
                ["clean/bin/rollick", *words], capture_output=True, check=True, env=alone
            )
        assert json.loads(done.stdout)["mean_return"] >= 475


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_the_time_left_and_the_recent_return():
    ours, theirs = pty.openpty()
    words = [*COMMAND, "train", "dqn", f"{PROBES}:Chain", *QUICK, "--out", "[red]run"]
    process = subprocess.Popen(words, stdout=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):  # how a terminal says that it has closed
        while True:
            shown += os.read(ours, 4096)
    assert process.wait() == 0
    assert all(part in shown.decode() for part in ("━", "-:--:--", "return 3", "[red]run"))


def test_a_command_whose_reader_has_gone_ends_without_a_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
    done = subprocess.run([*COMMAND, "list"], stdout=writer, stderr=subprocess.PIPE, env=unbuffered)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("mistake", ["__import__('sys').exit(0)", "1 / 0"])
def test_the_users_code_ending_a_command_is_a_failure_that_shows_their_line(mistake, capsys):
    Path("net.py").write_text(f"def network(shape, key):\n    return {mistake}\n")
    run = Path(__file__).parents[1] / "fixtures" / "release" / "runs" / "sac-hindsight-network"
    assert main(["eval", str(run), "--network", "net.py:network"]) == 1
    said = capsys.readouterr().err
    assert "Your code" in said and mistake in said and "rollick/policy" not in said


def test_the_first_screen_of_help_has_a_dozen_real_flags(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    first, _, rest = capsys.readouterr().out.partition("Every flag follows.")
    flags = [line.split()[0] for line in first.splitlines() if line.strip().startswith("--")]
    assert len(flags) == 12 and first.count("\n") <= 24
    assert all(f"\n  {name} " in rest for name in flags)
