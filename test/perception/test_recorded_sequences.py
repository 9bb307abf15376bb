"""The world model against the labels of recorded drives. Skipped without the recordings."""

import numpy as np
import pytest
from labeled_sequences import load_sequence, measure_accuracy


@pytest.fixture(scope="module")
def accuracies(real_data):
    directories = sorted(path.parent for path in real_data.glob("sequences/*/sequence.json"))
    if not directories:
        pytest.skip(f"{real_data} has no sequences")
    return [measure_accuracy(*load_sequence(path), is_kitti=path.name.startswith("kitti")) for path in directories]


def test_labeled_boxes_are_covered(accuracies):
    is_covered = np.concatenate([accuracy.is_covered for accuracy in accuracies])
    print(f"{is_covered.sum():.0f} of {len(is_covered)} labeled boxes are covered")
    assert is_covered.mean() >= 0.98


def test_median_velocity_error_is_bounded(accuracies):
    errors = np.concatenate([accuracy.velocity_errors for accuracy in accuracies])
    print(f"velocity error: p50 {np.median(errors):.2f}, p90 {np.percentile(errors, 90):.2f} m/s")
    assert np.median(errors) <= 0.5


def test_static_structure_rarely_moves_towards_path(accuracies):
    is_affected = [bool(indices) for accuracy in accuracies for indices in accuracy.false_approach_indices]
    print(f"static structure moves towards the path in {sum(is_affected)} of {len(is_affected)} sweeps")
    assert np.mean(is_affected) < 1 / 50
