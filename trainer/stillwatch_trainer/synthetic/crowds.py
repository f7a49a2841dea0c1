"""Path generators for synthetic crowds."""

import math
from collections.abc import Callable

import numpy as np

from stillwatch.vision.kernel import Array
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import FAR_M, NEAR_M, Actor

WALK_M_S = 1.3
RUN_M_S = 4.0
STEP_S = 0.2
"""Interval between the waypoints of a milling actor."""
CENTER = np.array([0.0, (NEAR_M + FAR_M) / 2])
"""Center of the walkable ground, as (x_m, depth_m)."""

HeadingFunction = Callable[[int, Array], float]
"""Function from an actor's index and position to its heading in radians: 0 is +x, and pi / 2 is increasing depth."""


def compute_half_width_m(depth_m: float) -> float:
    """Return half the width of the ground that is visible in a 4:3 image at `depth_m` from the camera."""
    return 0.404 * depth_m


def create_milling_crowd(actor_count: int, duration_s: float, seed: int) -> list[Actor]:
    """Return `actor_count` people who walk between random positions in the view for `duration_s`."""
    rng = np.random.default_rng(seed)
    actors = []
    for _ in range(actor_count):
        speed_m_s = WALK_M_S * rng.uniform(0.85, 1.15)
        position = _sample_position(rng)
        goal = _sample_position(rng)
        heading = _compute_heading(goal - position)
        path = []
        for time_s in np.arange(0, duration_s + STEP_S, STEP_S):
            path.append((time_s, *position))
            if np.linalg.norm(goal - position) < 1.5:
                goal = _sample_position(rng)
            heading += np.clip(math.remainder(_compute_heading(goal - position) - heading, math.tau), -0.35, 0.35)
            position = position + speed_m_s * STEP_S * _to_unit_vector(heading)
        actors.append(Actor(Appearance.create_random(rng), np.array(path)))
    return actors


def create_streaming_crowd(actor_count: int, duration_s: float, seed: int) -> list[Actor]:
    """Return people who cross from left to right for `duration_s`, with about `actor_count` in view at any time."""
    rng = np.random.default_rng(seed)
    crossing_s = 2 * compute_half_width_m(CENTER[1]) / WALK_M_S
    actors = []
    for midpoint_s in np.arange(-2 * crossing_s, duration_s + crossing_s, crossing_s / actor_count):
        depth_m = rng.uniform(NEAR_M + 1, FAR_M - 2)
        speed_m_s = WALK_M_S * rng.uniform(0.85, 1.15)
        half_length_m = 2 * compute_half_width_m(depth_m)
        drift_m = rng.normal(0, 0.7)
        endpoints = [
            (midpoint_s + side * half_length_m / speed_m_s, side * half_length_m, depth_m + side * drift_m)
            for side in (-1, 1)
        ]
        actors.append(Actor(Appearance.create_random(rng), np.array(endpoints)))
    return actors


def redirect_actors(
    actors: list[Actor], start_s: float, get_heading: HeadingFunction, speed_m_s: float = WALK_M_S
) -> list[Actor]:
    """Return `actors` with paths that, from `start_s`, run straight along `get_heading` for at most 12 s.

    Actors whose paths start after `start_s` are dropped.
    """
    redirected_actors = []
    for index, actor in enumerate(actors):
        if actor.is_present(start_s):
            position = actor.compute_position(start_s)
            velocity = speed_m_s * _to_unit_vector(get_heading(index, position))
            # End the path before it reaches the camera or the wall.
            depth_limit_m = 9 if velocity[1] < 0 else 37
            duration_s = min(12.0, (depth_limit_m - position[1]) / (velocity[1] or 1e-9))
            new_waypoints = [(start_s, *position), (start_s + duration_s, *(position + velocity * duration_s))]
            path = np.vstack([actor.path[actor.path[:, 0] < start_s], new_waypoints])
            redirected_actors.append(Actor(actor.appearance, path))
        elif actor.path[0, 0] < start_s:
            redirected_actors.append(actor)
    return redirected_actors


def compute_outward_heading(_index: int, position: Array) -> float:
    """Return the heading in radians from `CENTER` to `position`."""
    return _compute_heading(position - CENTER)


def create_escaping_crowd(actor_count: int, start_s: float, seed: int) -> list[Actor]:
    """Return a milling crowd of `actor_count` people who run outwards from `start_s`."""
    actors = create_milling_crowd(actor_count, start_s + 1, seed)
    return redirect_actors(actors, start_s, compute_outward_heading, RUN_M_S)


def _sample_position(rng: np.random.Generator) -> Array:
    depth_m = rng.uniform(NEAR_M, FAR_M)
    return np.array([rng.uniform(-0.85, 0.85) * compute_half_width_m(depth_m), depth_m])


def _compute_heading(offset: Array) -> float:
    return math.atan2(offset[1], offset[0])


def _to_unit_vector(heading: float) -> Array:
    return np.array([math.cos(heading), math.sin(heading)])
