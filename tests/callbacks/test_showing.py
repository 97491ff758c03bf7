"""Videos, windows, TensorBoard's pictures and notifications."""

import email
import email.policy
import json
import socket
import time
from pathlib import Path

import imageio_ffmpeg
import minari
import numpy as np
import probes
import pygame
import pytest
from aiosmtpd.controller import Controller
from gymnasium import spaces
from helpers import same_weights, slow, train
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollick
from rollick.callbacks import notify
from rollick.cli import main

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"


class Drawn(probes.Chain):
    """Its picture is as bright as it is far along."""

    def __init__(self, render_mode=None):
        super().__init__()

    def render(self):
        return np.full((33, 48, 3), 80 * self.place, np.uint8)


def test_a_gif_has_every_frame_to_the_last_and_the_log_every_step():
    words = ["play", str(STORED / "ppo"), "--env", f"{__file__}:Drawn", "--episodes", "2"]
    assert main([*words, "--video", "out/Play.GIF", "--log", "steps.jsonl"]) == 0
    with Image.open("out/Play.GIF") as gif:
        shades = [(gif.seek(n), gif.convert("L").getpixel((0, 0)))[1] for n in range(gif.n_frames)]
    assert shades == [0, 80, 160, 240] * 2
    steps = [json.loads(line) for line in Path("steps.jsonl").read_text().splitlines()]
    assert [(x["episode"], x["reward"]) for x in steps] == [(0, 1)] * 3 + [(1, 1)] * 3
    assert {step["action"] for step in steps} <= {0, 1}


def test_an_mp4_takes_a_frame_with_an_odd_side():
    rollick.play(rollick.load(STORED / "ppo"), Drawn, "play.mp4")
    about, *frames = imageio_ffmpeg.read_frames("play.mp4")
    assert about["size"] == (48, 34)
    assert [frame[0] for frame in frames] == pytest.approx([0, 80, 160, 240], abs=4)


@slow
def test_a_team_plays_in_its_own_environment():
    assert main(["play", str(STORED / "maddpg"), "--video", "team.gif", "--log", "steps"]) == 0
    first = json.loads(Path("steps").read_text().splitlines()[0])
    assert len(first["action"]) == len(first["reward"]) == 2
    with Image.open("team.gif") as gif:
        assert gif.n_frames > 5


def test_a_window_shows_each_frame_until_it_is_closed(monkeypatch):
    shown = []

    def flip():
        shown.append(pygame.display.get_surface().get_at((0, 0)).r)
        if len(shown) == 6:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setattr(pygame.display, "flip", flip)
    rollick.play(rollick.load(STORED / "ppo"), Drawn, episodes=100)
    assert shown == [0, 80, 160, 240, 0, 80]


def test_what_cannot_be_shown_is_refused_before_training(monkeypatch):
    with pytest.raises(rollick.Refused, match="Chain cannot render: it has no render method"):
        train("ppo", probes.Chain, video_every=100)
    with pytest.raises(rollick.Refused, match="a.avi is neither"):
        rollick.play(rollick.load(STORED / "ppo"), Drawn, "a.avi")
    for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    with pytest.raises(rollick.Refused, match="no display"):
        train("ppo", Drawn, watch_every=100)
    assert not Path("runs").exists()


def test_videos_at_intervals_change_nothing_that_is_learned():
    train("ppo", Drawn, steps=300, out="plain")
    train("ppo", Drawn, steps=300, out="filmed", video_every=130, watch_every=200)
    assert sorted(x.name for x in Path("filmed/videos").iterdir()) == [
        f"step-{n:012}.gif" for n in (130, 260)
    ]
    assert same_weights("plain", "filmed")


@slow
def test_tensorboard_has_the_actions_and_the_frames_that_the_network_sees():
    def env():
        return probes.Cue(
            spaces.Box(0, 255, (8, 10, 3), np.uint8), lambda *_: np.full((8, 10, 3), 77, np.uint8)
        )

    run = train("ppo", env, steps=10, eval_every=10, eval_episodes=7, greyscale=True, frame_stack=2)
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert events.Histograms("actions/0")[0].histogram_value.num == 7
    Path("seen.png").write_bytes(events.Images("observations/0")[0].encoded_image_string)
    assert np.array_equal(Image.open("seen.png"), np.full((8, 20), 77))


@pytest.fixture
def mailbox(monkeypatch):
    class Box(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(box := Box(), "127.0.0.1", port)
    server.start()
    monkeypatch.setenv(
        notify.VARIABLE, f"mailto://127.0.0.1:{port}?from=hunter2@example.com&to=me@example.com"
    )
    yield box
    server.stop()


def test_mails_with_the_plot_arrive_on_the_way_and_at_the_end(mailbox):
    run = train(
        "ppo", probes.Chain, steps=300, notify_every=200, callback=lambda _: time.sleep(0.3)
    )
    assert [mail["subject"] for mail in mailbox] == [
        f"rollick: ppo on Chain {x}" for x in ("is running", "finished")
    ]
    (plot,) = mailbox[-1].iter_attachments()
    assert plot.get_content() == (run.path / "curve.png").read_bytes()
    assert not any(b"hunter2" in x.read_bytes() for x in run.path.rglob("*") if x.is_file())


def test_a_failure_is_mailed_with_its_cause(mailbox):
    with pytest.raises(rollick.RunFailed):
        failing = {"fail_at": 50, "how": "raise"}
        train("ppo", probes.Wander, env_args=failing, max_faults=0, notify=True)
    (mail,) = mailbox
    assert (
        mail["subject"].endswith("failed")
        and "the simulator broke" in mail.get_body(("plain", "html")).get_content()
    )


def test_a_server_that_never_answers_holds_nothing_up(monkeypatch, capsys):
    monkeypatch.setattr(notify, "SECONDS_TO_FINISH", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(
            notify.VARIABLE,
            f"mailto://me:hunter2@127.0.0.1:{silent.getsockname()[1]}?from=a@example.com",
        )
        assert train("ppo", probes.Chain, steps=300, notify_every=100).metrics[-1]["step"] == 300
    error = capsys.readouterr().err
    assert "still undelivered" in error and "hunter2" not in error
    monkeypatch.setenv(notify.VARIABLE, "hunter2")
    with pytest.raises(
        rollick.Refused, match="ROLLICK_NOTIFY to hold Apprise addresses"
    ) as refusal:
        train("ppo", probes.Chain, notify=True)
    assert "hunter2" not in str(refusal.value)


def forward(observation):
    return 1


def test_a_script_is_played_and_recorded_as_a_policy_is(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    words = [f"{__file__}:forward", "--env", f"{__file__}:Drawn", "--episodes", "1"]
    assert main(["play", *words, "--video", "play.gif", "--log", "steps.jsonl"]) == 0
    lines = Path("steps.jsonl").read_text().splitlines()
    assert [json.loads(line)["action"] for line in lines] == [1, 1, 1]
    assert main(["record", *words, "--dataset", "forward-v0"]) == 0
    assert list(minari.load_dataset("forward-v0")[0].actions) == [1, 1, 1]
