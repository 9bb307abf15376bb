"""Selection, fallbacks and stops, with scripted candidates and the real perception and validation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.common.state import SPEED, STEERING, X, Y
from goalflow_ros.config import Settings
from goalflow_ros.control.lqr_tracker import simulate_lqr_tracking
from goalflow_ros.control.trajectory_follower import compute_control_command
from goalflow_ros.evaluation.ablation import disable_validation
from goalflow_ros.planning.candidate_validator import CandidateValidator
from goalflow_ros.planning.constraints.providers import PlanningConstraints
from goalflow_ros.planning.factory import create_components, create_planner
from goalflow_ros.planning.fallbacks import SelectionContext, generate_slowed_candidates
from goalflow_ros.planning.generator import POSE_TIMES_S, Alternatives, CandidateSet, TrajectoryGenerator
from goalflow_ros.planning.planner import Planner
from goalflow_ros.planning.selector import select_trajectory
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.scene import Boxes, Kind
from goalflow_ros.scoring.pdm_simulator import resample_trajectories
from goalflow_ros.simulation.vehicle import simulate_vehicle
from goalflow_ros.world.builder import WorldBuilder

INVALID_CANDIDATES = np.full((1, 8, 3), np.nan)


class ScriptedGenerator(TrajectoryGenerator):
    def __init__(self, candidates, costs=None, alternatives=(), shadow=None):
        self.candidates, self.costs, self.shadow = candidates, costs, shadow
        self.alternatives = np.reshape(alternatives, (-1, 1, 8, 3))

    def generate_candidates(self, frame, world, navigation_target):
        return CandidateSet(self.candidates, self.costs, shadow=self.shadow)

    def generate_alternatives(self, candidate_set):
        return Alternatives(self.alternatives[:, 0, -1, :2], self.alternatives)


def create_candidate(speed=8.0, lateral_offset=0.0):
    """Return poses (8, 3) at constant speed that shift by `lateral_offset` within 3 s."""
    fractions = np.minimum(POSE_TIMES_S / 3, 1)
    headings = np.arctan2(lateral_offset * 2 * fractions * (1 - fractions), speed)
    return np.c_[speed * POSE_TIMES_S, lateral_offset * fractions**2 * (3 - 2 * fractions), headings]


def create_left_turn(speed, radius):
    headings = speed * POSE_TIMES_S / radius
    return np.c_[radius * np.sin(headings), radius * (1 - np.cos(headings)), headings]


def create_overtaking_vehicle(x, y, lateral_speed):
    size, pose = np.array([[4.6, 1.9, 1.5]]), np.array([[x, y, lateral_speed / 11]])
    return Boxes(np.array([7]), np.array([Kind.VEHICLE]), size, pose, np.array([[11.0, lateral_speed]]))


def compute_plan(frame, generator, **settings):
    return create_planner(Settings(**settings), generator).compute_plan(frame)


def get_final_state(plan):
    return plan.trajectory.states[-1]


def simulate_final_state(poses, frame):
    return simulate_lqr_tracking(resample_trajectories(poses[None], frame.state), frame.state, Settings())[0, -1]


def test_selector_ranks_by_cost_alone_without_pdm_weight(create_frame):
    generator = ScriptedGenerator([create_candidate(8), create_candidate(6)], costs=[0.01, 0.0])
    assert get_final_state(compute_plan(create_frame(), generator, pdm_weight=0))[SPEED] == pytest.approx(6, abs=0.1)
    plan = compute_plan(create_frame(), generator)
    assert get_final_state(plan)[SPEED] == pytest.approx(8, abs=0.1)
    assert (plan.source, plan.reason, plan.scores["nc"], plan.scores["dac"]) == (TrajectorySource.NETWORK, "", 1, None)


def test_selector_returns_all_attempts_and_keeps_no_state(create_frame):
    frame, settings = create_frame(walls=[(30, -6, 6)]), Settings()
    generator = ScriptedGenerator([create_candidate()], alternatives=[create_candidate(lateral_offset=1.0)])
    context = SelectionContext(WorldBuilder(settings).update(frame), settings)
    arguments = generator.generate_candidates(frame, None, None), generator, CandidateValidator(), context
    first, second = select_trajectory(*arguments), select_trajectory(*arguments)
    assert [attempt.selected is not None for attempt in first.attempts] == [False, False, True]
    assert first.rejection_reason == str(first.attempts[0].result.veto(0))
    assert (second.rejection_reason, second.count_rejections()) == (first.rejection_reason, first.count_rejections())
    np.testing.assert_array_equal(second.selected.states, first.selected.states)


def test_plan_is_validated_rollout(create_frame):
    plan = compute_plan(create_frame(), ScriptedGenerator([create_candidate()]))
    assert np.allclose(plan.trajectory.states, plan.debug_info.rollouts[plan.debug_info.safe][0])


def test_alternative_is_preferred_to_slowed_candidate(create_frame):
    frame = create_frame(walls=[(30, -1, 1)])
    alternatives = [create_candidate(lateral_offset=0.3), create_candidate(lateral_offset=3.5)]
    generator = ScriptedGenerator([create_candidate()], alternatives=alternatives)
    plan = compute_plan(frame, generator, goal={"passing_speed": 40})
    assert plan.source is TrajectorySource.ALTERNATIVE
    assert np.allclose(get_final_state(plan), simulate_final_state(alternatives[1], frame))
    assert plan.reason
    assert sum(plan.rejection_counts.values()) == 2


def test_alternative_progress_is_capped_for_static_obstacle(create_frame):
    alternatives = [create_candidate(10), create_candidate(6.5)]
    generator = ScriptedGenerator([create_candidate(6, -3)], alternatives=alternatives)
    plan = compute_plan(create_frame(speed=7, walls=[(20, -6, -2)]), generator)
    assert plan.source is TrajectorySource.ALTERNATIVE
    assert get_final_state(plan)[SPEED] == pytest.approx(6.5, abs=0.2)


@pytest.mark.parametrize(("object_type", "is_accelerating"), [(Kind.BICYCLE, True), (Kind.PEDESTRIAN, False)])
def test_alternative_does_not_accelerate_past_pedestrian(create_frame, object_type, is_accelerating):
    size, pose, velocity = np.array([[0.6, 0.6, 1.7]]), np.array([[6.0, -4.5, np.pi / 2]]), np.array([[0.0, 1.6]])
    frame = replace(create_frame(speed=3), objects=Boxes(np.array([7]), np.array([object_type]), size, pose, velocity))
    plan = compute_plan(frame, ScriptedGenerator([create_candidate(3)], alternatives=[create_candidate(12)]))
    assert (get_final_state(plan)[SPEED] > 5) == is_accelerating


def test_alternative_evades_drifting_adjacent_vehicle(create_frame):
    """The primary candidate is valid in both cases, because it does not move the ego vehicle laterally."""
    alternatives = [create_candidate(lateral_offset=-2.5), create_candidate(6)]
    generator = ScriptedGenerator([create_candidate()], alternatives=alternatives)
    parallel_frame = replace(create_frame(), objects=create_overtaking_vehicle(-6.0, 3.0, 0.0))
    assert compute_plan(parallel_frame, generator).source is TrajectorySource.NETWORK
    plan = compute_plan(replace(create_frame(), objects=create_overtaking_vehicle(-6.0, 3.0, -0.5)), generator)
    assert (plan.source, get_final_state(plan)[Y]) == (TrajectorySource.ALTERNATIVE, pytest.approx(-2.5, abs=0.2))
    assert "touches vehicle 7" in plan.reason


def test_slowed_candidate_parallels_adjacent_vehicle_without_alternative(create_frame):
    frame = replace(create_frame(), objects=create_overtaking_vehicle(-6.0, 3.0, -0.5))
    plan = compute_plan(frame, ScriptedGenerator([create_candidate()]))
    assert plan.source is TrajectorySource.SLOWED
    assert get_final_state(plan)[Y] / get_final_state(plan)[X] == pytest.approx(-0.5 / 11, abs=0.01)


def test_alternative_with_adjacent_contact_is_rejected(create_frame):
    """The steering angle already matches the alternative, so the validator exempts its contact."""
    frame = replace(create_frame(walls=[(34, -1, 1)]), objects=create_overtaking_vehicle(-7.0, 3.2, 0.0))
    frame.state[STEERING] = np.arctan(Settings().vehicle.wheelbase / 60)
    plan = compute_plan(frame, ScriptedGenerator([create_candidate()], alternatives=[create_left_turn(8, 60)]))
    assert plan.debug_info.safe[1]
    assert plan.source is TrajectorySource.SLOWED


def test_stop_in_curve_follows_last_non_stop_plan(create_frame):
    generator, settings, state = ScriptedGenerator([create_left_turn(12, 60)]), Settings(), create_frame(speed=12).state
    planner = create_planner(settings, generator)
    state[STEERING] = np.arctan(settings.vehicle.wheelbase / 60)
    for step in range(40):
        frame = replace(create_frame(step / 10), state=state)
        plan = planner.compute_plan(frame)
        generator.candidates = INVALID_CANDIDATES
        command = compute_control_command(plan.trajectory, state, frame.stamp_ns, settings)
        state = simulate_vehicle(state, command, 0.1, settings.vehicle)
        assert np.hypot(state[X], state[Y] - 60) == pytest.approx(60, abs=0.15)
    assert plan.source is TrajectorySource.STOP


def test_slowed_candidate_ends_before_wall(create_frame):
    plan = compute_plan(create_frame(walls=[(30, -6, 6)]), ScriptedGenerator([create_candidate()]))
    assert plan.source is TrajectorySource.SLOWED
    assert 15 < get_final_state(plan)[X] < 30 - Settings().vehicle.front


def test_previous_plan_is_reused_for_one_second(create_frame):
    generator = ScriptedGenerator([create_candidate()])
    planner = create_planner(Settings(), generator)
    planner.compute_plan(create_frame())
    generator.candidates = INVALID_CANDIDATES
    plans = [planner.compute_plan(create_frame(time_s, pose=(8 * time_s, 0, 0))) for time_s in np.arange(1, 13) / 10]
    assert [plan.source for plan in plans] == [TrajectorySource.PREVIOUS] * 10 + [TrajectorySource.STOP] * 2
    assert get_final_state(plans[-1])[SPEED] == pytest.approx(0, abs=0.3)


def test_reset_discards_previous_plan_and_stop_hysteresis(create_frame):
    generator = ScriptedGenerator([create_candidate()])
    planner = create_planner(Settings(), generator)
    planner.compute_plan(create_frame())
    planner.reset()
    generator.candidates = INVALID_CANDIDATES
    assert planner.compute_plan(create_frame(0.1, pose=(0.8, 0, 0))).source is TrajectorySource.STOP
    planner.reset()
    generator.candidates = [create_candidate()]
    assert planner.compute_plan(create_frame(0.2, pose=(1.6, 0, 0))).source is TrajectorySource.NETWORK


def test_stop_hysteresis_holds_stop_after_obstacle_clears(create_frame):
    planner = create_planner(Settings(), ScriptedGenerator([create_candidate(2)]))
    blocked_plan = planner.compute_plan(create_frame(speed=0, walls=[(5.0, -6, 6)]))
    assert blocked_plan.source is TrajectorySource.STOP
    assert blocked_plan.reason.startswith("no safe plan")
    sources = [planner.compute_plan(create_frame(time_s, speed=0)).source for time_s in np.arange(1, 11) / 10]
    assert sources[:2] == [TrajectorySource.STOP] * 2
    assert sources == sorted(sources, key=lambda source: source is TrajectorySource.NETWORK)
    assert sources[-1] is TrajectorySource.NETWORK


def test_fused_trajectory_is_validated(create_frame):
    generator = ScriptedGenerator([create_candidate()], shadow=create_candidate(lateral_offset=3.0))
    settings = {"fusion": "blend", "beta": 0.0}
    free_plan = compute_plan(create_frame(), generator, **settings)
    assert np.allclose(get_final_state(free_plan), simulate_final_state(generator.shadow, create_frame()))
    blocked_plan = compute_plan(create_frame(walls=[(30, 2, 6)]), generator, **settings)
    assert get_final_state(blocked_plan)[Y] == pytest.approx(0, abs=0.01)


def test_permissive_validator_accepts_colliding_candidate(create_frame):
    components = disable_validation(create_components(ScriptedGenerator([create_candidate()])))
    plan = Planner(Settings(), components).compute_plan(create_frame(walls=[(20, -6, 6)]))
    assert plan.source is TrajectorySource.NETWORK
    assert get_final_state(plan)[X] > 30


def test_injected_constraint_provider_adds_stop_point(create_frame):
    class FixedStopPointProvider:
        def compute_constraints(self, world, navigation_target, stamp_ns, settings):
            return PlanningConstraints(stop_distance=14.0)

    components = create_components(ScriptedGenerator([create_candidate(8)]))
    factories = (*components.constraint_provider_factories, FixedStopPointProvider)
    planner = Planner(Settings(), replace(components, constraint_provider_factories=factories))
    assert get_final_state(planner.compute_plan(create_frame(speed=6)))[X] == pytest.approx(14, abs=0.7)


@pytest.mark.parametrize(("destination", "arrived"), [((0.3, 0), True), ((-2, 6), False)])
def test_planner_stops_at_or_past_destination(create_frame, destination, arrived):
    plan = compute_plan(create_frame(speed=0.5, destination=destination), ScriptedGenerator([create_candidate(2)]))
    assert (plan.source, plan.arrived, get_final_state(plan)[SPEED]) == (TrajectorySource.STOP, arrived, 0)
    assert "destination" in plan.reason


@given(st.floats(0, 25), st.floats(1, 25), st.floats(-4, 4))
def test_slowed_candidates_are_monotonic_and_behind_original(ego_speed, candidate_speed, lateral_offset):
    poses = create_candidate(candidate_speed, lateral_offset)
    candidates = generate_slowed_candidates(poses, ego_speed, 3.5)
    assert (candidates[..., X] <= poses[:, X] + 1e-9).all()
    assert (np.diff(candidates[..., X], axis=1) >= -1e-9).all()


@pytest.mark.parametrize("settings", [{"speed_limit": 2.0}, {"vehicle": {"max_speed": 2.0}}])
def test_candidate_above_speed_limit_is_retimed(create_frame, settings):
    plan = compute_plan(create_frame(speed=0), ScriptedGenerator([create_candidate(8)]), **settings)
    assert (plan.source, plan.reason, plan.speed_limit) == (TrajectorySource.NETWORK, "retimed for speed_limit", 2)
    assert 1.95 < plan.trajectory.states[:, SPEED].max() <= 2


def test_slowed_candidates_start_from_retimed_rollout(create_frame):
    frame = create_frame(speed=2, walls=[(11, -6, 6)])
    plan = compute_plan(frame, ScriptedGenerator([create_candidate(14)]), speed_limit=2.0)
    assert plan.source is TrajectorySource.SLOWED
    assert 2 < get_final_state(plan)[X] < 11 - Settings().vehicle.front


def test_generator_that_ignores_destination_is_retimed_to_it(create_frame):
    plan = compute_plan(create_frame(speed=6, destination=(14, 0)), ScriptedGenerator([create_candidate(8)]))
    assert (plan.source, plan.reason) == (TrajectorySource.SLOWED, "retimed for stop_point")
    assert get_final_state(plan)[X] == pytest.approx(14, abs=0.7)


def test_non_finite_candidate_does_not_discard_alternatives(create_frame):
    candidates = [INVALID_CANDIDATES[0], create_candidate()]
    generator = ScriptedGenerator(candidates, alternatives=[create_candidate(lateral_offset=3.0)])
    plan = compute_plan(create_frame(walls=[(28.0, -1.0, 0.5)]), generator)
    assert plan.source is TrajectorySource.ALTERNATIVE


def test_stop_after_pose_jump_does_not_follow_displaced_path(create_frame):
    generator = ScriptedGenerator([create_candidate()])
    planner = create_planner(Settings(), generator)
    planner.compute_plan(create_frame())
    generator.candidates = INVALID_CANDIDATES
    plan = planner.compute_plan(create_frame(0.1, pose=(0.8, 1.5, 0.0)))
    assert plan.source is TrajectorySource.STOP
    assert plan.trajectory.states[:, Y] == pytest.approx(1.5, abs=0.01)
