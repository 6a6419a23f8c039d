"""Made-up motion, whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from motion import FEET, HEIGHT, by_habit, figure, noisy, pulses, squats, store, walk

import featherpose
from featherpose import Skeleton
from featherpose.analysis import filtering

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TIMES = np.arange(300) / 30


@pytest.fixture
def measure(tmp_path):
    def run(points, times=TIMES, height=None, **options):
        path = store(tmp_path / "a.jsonl", times, points, **options)
        return featherpose.analyse(path, height=height)["people"][0]

    return run


@pytest.mark.parametrize("turn", [0, 180])
@pytest.mark.parametrize("lean", [-10, 25, 80, 170])
def test_signed_angles_are_clinical_whichever_way_the_person_faces(measure, turn, lean):
    truth = {"hip": (70, -20), "knee": (95, -5), "shoulder": (190, -40), "elbow": (0, 120)}
    points = figure(TIMES[:20], turn=turn, lean=lean, ankle=(15, -30), **truth)
    angles = measure(points, TIMES[:20], skeleton=FEET)["angles"]
    truth = {f"{name}_flexion": x for name, x in truth.items()} | {"ankle_dorsiflexion": (15, -30)}
    for name, (left, right) in truth.items():
        assert angles[f"left_{name}"]["max"] == pytest.approx(left, abs=0.2)
        assert angles[f"right_{name}"]["min"] == pytest.approx(right, abs=0.2)
    assert angles["trunk_lean"]["max"] == pytest.approx(lean, abs=0.2)


@pytest.mark.parametrize("fps", [10, 30, 240])
@pytest.mark.parametrize(("noise", "late"), [(0, 0.25), (1, 0.45)])  # noise hides a slow start
def test_squats_have_their_count_time_depth_and_tempo(measure, fps, noise, late):
    times, starts = np.arange(10 * fps) / fps, np.array([0.5, 3.5, 7])
    person = measure(noisy(squats(times, starts), noise), times, height=1.8)
    assert (person["repetitions"], person["gait"]) == (3, None)
    found = pd.DataFrame(person["repetition_list"])
    drop = np.ptp(squats(times, starts)[:, 11, 1]) / HEIGHT
    np.testing.assert_allclose(found.time, starts + 1.5, atol=0.15)
    np.testing.assert_allclose(found.depth_m, 1.8 * drop, rtol=0.08)
    np.testing.assert_allclose(found.out_seconds, 1.5, atol=late)
    np.testing.assert_allclose(found.back_seconds, 0.75, atol=0.2)
    assert found.angles[0]["left_knee_flexion"] == pytest.approx(110, abs=4)
    assert person["angles"]["right_knee_flexion"]["range"] == pytest.approx(110, abs=6)


def lunges(depth):
    left, right = depth[0] * 85 - depth[1] * 15, depth[1] * 85 - depth[0] * 15
    return figure(TIMES, hip=(left, right), knee=85 * sum(depth))


EVERY = pulses(TIMES, [0.2, 2.6, 5, 7.4])
EXERCISES = {
    "curls": figure(TIMES, elbow=10 + 120 * EVERY),
    "one arm": figure(TIMES, shoulder=(0, 170 * EVERY)),
    "sit-ups": figure(TIMES, lean=-90 + 70 * EVERY, hip=40 + 70 * EVERY, knee=90),
    "jumps": figure(TIMES, lift=0.2 * EVERY),
    "front squats": squats(TIMES, [0.2, 2.6, 5, 7.4], turn=90),
    "without rest": figure(TIMES, knee=(0, 45 - 45 * np.cos(0.8 * np.pi * TIMES))),
    "lunges in turn": lunges([pulses(TIMES, [0.2, 5]), pulses(TIMES, [2.6, 7.4])]),
}


@pytest.mark.parametrize("name", EXERCISES)
def test_repetitions_are_found_without_naming_the_exercise(measure, name):
    person = measure(noisy(EXERCISES[name]))
    assert (person["repetitions"], person["gait"]) == (4, None)


def wandering():
    steps = np.random.default_rng(1).normal(0, 4, (4, len(TIMES))).cumsum(1)
    return figure(TIMES, shoulder=tuple(steps[:2]), elbow=tuple(np.abs(steps[2:])))


@pytest.mark.parametrize("points", [figure(TIMES), squats(TIMES, [3]), wandering()])
def test_no_repeated_movement_is_said_and_gets_no_number(measure, points):
    person = measure(noisy(points, 3))
    assert (person["repetitions"], person["repetition_list"], person["gait"]) == (0, [], None)
    assert "No repeated movement was found." in person["notes"]


def test_a_view_from_the_front_gets_no_flexion_and_no_steps(measure):
    person = measure(noisy(walk(TIMES, turn=90, x=0)))
    assert {angle["range"] for angle in person["angles"].values()} == {None}
    assert person["gait"] is None
    assert "not from the side" in person["notes"][0]


@pytest.mark.parametrize(
    ("fps", "stride", "options"),
    [(30, 1.1, {}), (10, 1.1, {}), (60, 0.7, {"run": True}), (30, 4.0, {})],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_steps_cadence_and_speed(measure, fps, stride, options, direction):
    times = np.arange(0, 5 * stride, 1 / fps)
    person = measure(noisy(walk(times, stride, **options)) * (direction, 1), times, height=1.7)
    gait = person["gait"]
    assert gait["steps"] in (9, 10)
    assert gait["cadence"] == pytest.approx(120 / stride, rel=0.02)
    assert abs(gait["step_seconds"]["asymmetry"]) < 6
    assert gait["speed_m_s"] == pytest.approx(0.72 * 1.7 / stride, rel=0.05)
    assert gait["step_length_m"]["left"] == pytest.approx(0.36 * 1.7, rel=0.08)
    knees = [gait["cycles"][f"{side}_knee_flexion"]["mean"] for side in ("left", "right")]
    np.testing.assert_allclose(*knees, atol=9)
    assert max(knees[0]) == pytest.approx(95 if options else 60, abs=5)
    assert 55 < np.argmax(knees[0]) < 75  # in the swing
    assert person["repetitions"] == 0
    assert any("which limb is the left" in note for note in person["notes"])


def test_a_limp_shows_and_legs_named_by_habit_do_not(measure):
    limp = measure(noisy(walk(TIMES, limp=0.05)))["gait"]
    assert limp["step_seconds"] == pytest.approx(
        {"left": 0.605, "right": 0.495, "asymmetry": 20}, rel=0.12
    )
    assert limp["speed_m_s"] is None
    person = measure(by_habit(noisy(walk(TIMES))))
    assert abs(person["gait"]["step_seconds"]["asymmetry"]) < 3
    assert abs(person["left_minus_right"]["knee_flexion"]) < 5


def test_on_a_treadmill_the_standing_foot_gives_the_speed(measure):
    person = measure(walk(TIMES, x=0), height=1.7)
    swing = np.radians(22) * 2 * np.pi / 1.1  # radians a second, as the leg passes the vertical
    assert person["gait"]["speed_m_s"] == pytest.approx(swing * 0.491 * 1.7, rel=0.1)
    assert any("treadmill" in note for note in person["notes"])


def test_outliers_go_and_only_short_gaps_are_filled_and_marked(tmp_path):
    points, scores = squats(TIMES, [1, 5]), np.full((300, 17), 0.9)
    points[50, 13] += 120
    scores[60:65, 13] = scores[200:230, 13] = 0.4
    featherpose.analyse(store(tmp_path / "a.jsonl", TIMES, points, scores=scores), tmp_path)
    table = pd.read_csv(tmp_path / "a.analysis.csv")
    assert table.frame[table.left_knee_flexion_filled == 1].tolist() == [50, *range(60, 65)]
    assert table.frame[table.left_knee_flexion.isna()].tolist() == list(range(200, 230))
    assert (table.left_knee_flexion - 110 * pulses(TIMES, [1, 5])).abs().max() < 1.5


@pytest.mark.parametrize("uneven", [0, 0.3])
def test_the_filter_removes_noise_and_adds_no_lag(uneven):
    times = (np.arange(600) + np.random.default_rng(0).uniform(-uneven, uneven, 600)) / 120
    slow, fast = np.sin(2 * np.pi * times), np.sin(2 * np.pi * 25 * times)
    assert np.abs(filtering.low_pass(times, slow + 0.3 * fast) - slow)[30:-30].max() < 0.04


def test_a_skeleton_without_human_joints_gets_positions_and_speeds(measure):
    fish = Skeleton.from_names(["head", "tail"])
    points = np.array([[0.0, 0], [-80, 10]]) + np.outer(TIMES, [30, 40])[:, None]
    person = measure(points, skeleton=fish)
    assert person["points"]["tail"]["mean_speed"] == pytest.approx(50, abs=0.1)
    assert (person["unit"], person["angles"], person["gait"]) == ("px", {}, None)
    assert "only positions and speeds" in person["notes"][0]


@pytest.mark.parametrize("score", [0.0, 0.9])
def test_points_that_are_all_doubtful_or_all_in_one_place_give_no_numbers(measure, score):
    person = measure(np.zeros((300, 17, 2)), scores=np.full((300, 17), score), height=1.7)
    assert {angle["range"] for angle in person["angles"].values()} == {None}
    assert (person["repetitions"], person["gait"]) == (0, None)


def test_limbs_that_look_short_in_a_squat_change_neither_its_depth_nor_the_scale(measure):
    """From the front, with long rests at the bottom."""
    low = np.interp(TIMES % 5, [0, 1, 2, 4, 5], [0, 0, 1, 1, 0])
    points = figure(TIMES, turn=90)
    ground = points[0, 15, 1]
    hips = (ground - points[0, 11, 1]) / HEIGHT
    points[..., 1] = ground + (points[..., 1] - ground) * (1 - 0.4 * low[:, None])
    found = measure(points, height=2)
    shoulders = (ground - points[0, 5, 1]) / HEIGHT
    drop = 0.4 * (hips if found["repetition_signal"].startswith("hips") else shoulders)
    depths = [each["depth_m"] for each in found["repetition_list"]]
    assert depths == pytest.approx([2 * drop] * 2, rel=0.05)


def test_a_face_that_is_misread_for_a_moment_does_not_turn_the_person_round(measure):
    points = figure(TIMES, lean=80)
    ears = points[100:120, 3:5].mean(1)
    points[100:120, 0] = 2 * ears - points[100:120, 0]
    assert measure(points)["angles"]["trunk_lean"]["min"] == pytest.approx(80, abs=1)


def test_a_walk_that_is_not_seen_from_the_side_gives_no_repetitions(measure):
    found = measure(walk(TIMES, turn=55))
    assert (found["gait"], found["repetitions"]) == (None, 0)
