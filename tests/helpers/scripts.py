"""Builders of scripted actors and scenes for synthetic footage."""

import numpy as np

from stillwatch_trainer.synthetic.crowds import WALK_M_S, compute_half_width_m, create_milling_crowd
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Actor, Scene

CAR = Appearance("car", 1.5, (150, 60, 40))
DOG = Appearance("dog", 0.55, (40, 70, 110))
BAG = Appearance("bag", 0.5, (30, 30, 120))


def make_walk_test_scene(duration_s=120, **options):
    return Scene(duration_s, create_milling_crowd(1, duration_s, seed=3), **options)


def make_actor(appearance, start_s, *steps, speed_m_s=WALK_M_S):
    """Return an actor that follows `steps`, each a position tuple in metres or a pause in seconds."""
    waypoints = [(start_s, *steps[0])]
    for step in steps[1:]:
        time_s, *position = waypoints[-1]
        if isinstance(step, tuple):
            waypoints.append((time_s + np.hypot(*np.subtract(step, position)) / speed_m_s, *step))
        else:
            waypoints.append((time_s + step, *position))
    return Actor(appearance, waypoints)


def get_offscreen_position(side, distance_m):
    """Return the position 2 m outside the left (`side` -1) or right (`side` 1) edge of the view at `distance_m`."""
    return side * (compute_half_width_m(distance_m) + 2), distance_m


def make_crossing_actor(rng, start_s, speed_m_s=WALK_M_S, appearance=None):
    """Return an actor that crosses the view from a random side, at a speed within 15% of `speed_m_s`."""
    side = rng.choice((-1, 1))
    start_distance_m, end_distance_m = rng.uniform(16, 28, 2)
    speed_m_s *= rng.uniform(0.85, 1.15)
    return make_actor(
        appearance or Appearance.create_random(rng),
        start_s,
        get_offscreen_position(side, start_distance_m),
        get_offscreen_position(-side, end_distance_m),
        speed_m_s=speed_m_s,
    )


def make_abandoned_bag_actors(start_s, removal_s):
    """Return actors for an owner and a bag. The bag appears 9 s after `start_s` and disappears at `removal_s`."""
    drop_s = start_s + 9
    steps = [get_offscreen_position(-1, 18), (0.5, 18), 3.0, get_offscreen_position(1, 22)]
    owner = make_actor(Appearance(stoop_times_s=(drop_s,)), start_s, *steps)
    return [owner, Actor(BAG, [(drop_s, 1.1, 17.8), (removal_s, 1.1, 17.8)])]
