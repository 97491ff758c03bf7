"""The arm and the car, against physics worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
from pytest import approx

import rollick
from rollick.maths.keys import key_from
from rollick.tasks import driving, race, reacher

KEY = key_from()


def test_a_free_arm_keeps_its_energy_but_for_drag():
    def energy(arm):
        speeds, heights = reacher.CENTRES @ arm.swings, reacher.CENTRES @ arm.links[:, 1]
        return ((speeds**2).sum() + 3 * (arm.swings**2).sum()) / 2 + 9.81 * heights.sum()

    arm = reacher.Arm(jnp.eye(3)[::2], jnp.zeros((2, 3)), jnp.float32(0), jnp.float32(1))
    later = jax.lax.fori_loop(0, 50, lambda _, arm: reacher.tick(arm, jnp.zeros((2, 3))), arm)
    fallen = -9.81 * (reacher.CENTRES @ later.links[:, 1]).sum()
    assert fallen > 50 and -0.1 * fallen < energy(later) < 0
    assert later.angle == approx(np.radians(50))


def test_an_arm_held_on_the_target_earns_four_hundredths_and_one_at_rest_nothing():
    task = reacher.Reacher()
    rest, seen = task.reset(KEY)
    assert seen[:7] == approx([0, -4, 0, 0, 0, 0, 1]) and seen[13:16] == approx([0, -10, 0])
    # The upper link level along x takes 11 g to hold, and the lower one hangs from its end.
    held = reacher.Arm(jnp.float32([[1, 0, 0], [0, -1, 0]]), *rest[1:])
    step = jax.jit(task.step)
    assert step(held, jnp.array([0, 11 * 9.81 / 150, 0, 0]), KEY)[0].swings == approx(0, abs=1e-5)
    reaching = reacher.Arm(jnp.float32([[0.6, -0.8, 0], [0.6, 0.8, 0]]), rest.swings, *jnp.zeros(2))
    assert [step(x, jnp.zeros(4), KEY)[2] for x in (reaching, rest)] == approx([0.04, 0])


def on_a_circle(**fields):
    car = jax.jit(race.Race().reset)(KEY)[0]
    track = race.Track(jnp.zeros(5), jnp.zeros(5), jnp.float32(1))
    start = {"position": jnp.float32([197, 0]), "yaw": jnp.float32(np.pi / 2 + 0.1)}
    return car._replace(track=track, **start | fields)


def test_the_sensors_measure_a_round_track():
    sensed = jax.jit(race.sensors)(on_a_circle(speed=jnp.float32(10)))
    assert (sensed["trackPos"], sensed["angle"], sensed["speedX"]) == approx((0.5, -0.1, 36), 1e-5)
    # A ray turned inward by a meets radius r at 197 sin a -+ sqrt(r^2 - (197 cos a)^2).
    inward = 0.1 - np.radians(driving.RAYS)
    along, square = 197 * np.sin(inward), (197 * np.cos(inward)) ** 2
    hits_inner = (square < 194**2) & (inward > 0)
    expected = np.where(
        hits_inner, along - np.sqrt(np.abs(194**2 - square)), along + np.sqrt(206**2 - square)
    )
    assert np.array(sensed["track"]) == approx(expected, rel=0.04)


def test_crossing_the_line_gives_a_lap_time_and_a_corner_taken_too_fast_ends_the_episode():
    step = jax.jit(race.Race().step)
    car = on_a_circle(speed=jnp.float32(10), ticks=jnp.int32(2000), place=jnp.float32(6.28))
    assert step(car, jnp.zeros(3), KEY)[5]["lap_time"] == approx(40.02)
    car, ended = on_a_circle(speed=jnp.float32(70), yaw=jnp.float32(np.pi / 2)), []
    for _ in range(20):
        car, _, reward, lost, *_ = step(car, jnp.float32([1, 1, 0]), KEY)
        ended.append(lost)
    assert (
        not ended[3]
        and ended[-1]
        and reward == -1
        and car.position[0] ** 2 + car.position[1] ** 2 > 206**2
    )


def test_both_draw_themselves_and_every_episode_has_its_own_track():
    for name in ("Reacher", "Race"):
        env = rollick.make(f"rollick/{name}-v0", render_mode="rgb_array")
        pictures = [(env.reset(seed=seed), env.render())[1] for seed in (0, 1)]
        assert pictures[0].shape[1:] == (400, 3) and (pictures[0] != pictures[1]).any()
