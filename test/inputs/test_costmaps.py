"""Nav2's costmaps and their updates as the drivable area."""

import numpy as np
import pytest
import shapely
import street
from mobile_base import build_costmap, build_costmap_update

from goalflow_ros.config import Settings
from goalflow_ros.config.inputs import InputSettings
from goalflow_ros.inputs.decoders.drivable_area import DrivableAreaDecoder
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.inputs.synchronizer import InputSynchronizer

SECOND_NS = 10**9
FREE_GRID = np.zeros((60, 80), np.uint8)  # 4 m along x and 3 m along y
LETHAL_PATCH = np.full((10, 20), 100, np.uint8)
PATCH_CORNER, PATCH_CENTER = (40, 10), (2.5, 0.75)  # cells, and m


def create_decoder(**settings):
    return DrivableAreaDecoder(InputSettings(**{"grid_is_costmap": True} | settings))


def read_grid(decoder, costs=FREE_GRID, stamp_ns=SECOND_NS, now_ns=2 * SECOND_NS, **options):
    return decoder.read_grid(build_costmap(stamp_ns, costs, **options).to_message(), now_ns)


def read_update(
    decoder, costs=LETHAL_PATCH, stamp_ns=2 * SECOND_NS, corner=PATCH_CORNER, now_ns=2 * SECOND_NS, **options
):
    return decoder.read_update(build_costmap_update(stamp_ns, costs, *corner, **options).to_message(), now_ns)


def is_drivable(area, point):
    outlines = area.get_road(np.zeros(3), np.zeros(3)).get_drivable_outlines()
    return any(shapely.contains_xy(shapely.Polygon(rings[0], rings[1:]), *point) for rings in outlines)


@pytest.mark.parametrize(
    ("is_costmap", "is_raw", "drivable_values"),
    [(False, False, range(50)), (True, False, range(100)), (False, True, range(254)), (True, True, range(254))],
)
@pytest.mark.parametrize("is_unknown_drivable", [False, True])
def test_cost_values(is_costmap, is_raw, drivable_values, is_unknown_drivable):
    decoder = create_decoder(grid_is_costmap=is_costmap, grid_unknown_drivable=is_unknown_drivable)
    area = read_grid(decoder, np.arange(256, dtype=np.uint8)[None], is_raw=is_raw)
    assert np.flatnonzero(area.is_drivable).tolist() == [*drivable_values, *[255] * is_unknown_drivable]


@pytest.mark.parametrize("is_unknown_drivable", [False, True])
def test_space_outside_window_counts_as_unknown(is_unknown_drivable):
    costs = FREE_GRID.copy()
    costs[:10, :10] = 100
    area = read_grid(create_decoder(grid_unknown_drivable=is_unknown_drivable), costs, origin=(10.0, 20.0, 0.0))
    assert is_drivable(area, (12.0, 21.0)) and not is_drivable(area, (10.2, 20.2))
    for point in [(9.5, 20.2), (60.0, 21.0), (12.0, -30.0), (12.0, 23.1)]:
        assert is_drivable(area, point) == is_unknown_drivable


def test_rolling_window_replaces_grid_and_its_updates():
    decoder = create_decoder()
    read_grid(decoder)
    read_update(decoder)
    area = read_grid(decoder, stamp_ns=3 * SECOND_NS, origin=(1.0, 0.0, 0.0))
    assert area.is_drivable.all() and is_drivable(area, (4.5, 1.0)) and not is_drivable(area, (0.5, 1.0))


@pytest.mark.parametrize(("is_raw", "stamp_ns"), [(False, 2 * SECOND_NS), (True, 2 * SECOND_NS), (False, 0)])
def test_update_marks_and_clears_without_changing_earlier_area(is_raw, stamp_ns):
    decoder, patch = create_decoder(), np.full_like(LETHAL_PATCH, 254 if is_raw else 100)
    area = read_grid(decoder, is_raw=is_raw)
    assert read_update(decoder, patch * 0, stamp_ns, is_raw=is_raw) is area
    marked_area = read_update(decoder, patch, stamp_ns, is_raw=is_raw)
    cleared_area = read_update(decoder, patch * 0, stamp_ns, is_raw=is_raw)
    assert [is_drivable(item, PATCH_CENTER) for item in (area, marked_area, cleared_area)] == [True, False, True]


def test_messages_out_of_order_give_latest_state():
    decoder = create_decoder()
    assert read_update(decoder) is None
    assert not is_drivable(read_grid(decoder), PATCH_CENTER)
    assert read_update(decoder, LETHAL_PATCH * 0, stamp_ns=SECOND_NS + 1) is None
    assert is_drivable(read_grid(decoder, now_ns=5 * SECOND_NS), PATCH_CENTER)  # as when a bag restarts


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"corner": (61, 0)}, "the 20x10 update at x=61, y=0 exceeds the 80x60 grid"),
        ({"corner": (0, -1)}, "y=-1 exceeds"),
        ({"frame_id": "map"}, "in the frame 'map', but the grid is in 'odom'"),
    ],
)
def test_invalid_update_is_rejected(options, expected_message):
    decoder = create_decoder()
    read_grid(decoder)
    with pytest.raises(InvalidMessageError, match=expected_message):
        read_update(decoder, **options)


@pytest.mark.parametrize("has_late_update", [False, True])
def test_updates_apply_after_backward_time_jump(has_late_update):
    decoder, end_ns = create_decoder(), 60 * SECOND_NS
    read_grid(decoder, stamp_ns=end_ns, now_ns=end_ns)
    if has_late_update:  # it was sent before the jump
        read_update(decoder, LETHAL_PATCH * 0, end_ns + 1, now_ns=SECOND_NS)
    assert not is_drivable(read_update(decoder), PATCH_CENTER)


def test_update_from_before_short_time_jump_does_not_modify_later_grid():
    decoder = create_decoder()
    read_update(decoder)
    read_grid(decoder, now_ns=2 * SECOND_NS - 100)
    assert is_drivable(read_grid(decoder), PATCH_CENTER)


def test_invalid_update_is_critical_until_next_grid():
    synchronizer, now_ns = InputSynchronizer(Settings()), street.get_stamp_ns(0)

    def receive_and_get_errors(topic, spec):
        synchronizer.receive_message(topic, spec.to_message(), now_ns)
        return synchronizer.describe_critical_errors(now_ns)

    for topic, spec in street.build_messages(0):
        receive_and_get_errors(topic, spec)
    grid, update = build_costmap(now_ns, FREE_GRID, is_raw=True), build_costmap_update(0, LETHAL_PATCH, 0, 0)
    assert not receive_and_get_errors("drivable_area_updates", update)
    assert not receive_and_get_errors("drivable_area", grid)
    truncated_update = street.replace_fields(update, height=11)
    for spec in (truncated_update, update):
        assert "drivable_area: the 20x11 update has 200 cells" in receive_and_get_errors("drivable_area_updates", spec)
    assert not receive_and_get_errors("drivable_area", grid)
    assert not receive_and_get_errors("drivable_area_updates", update)
    assert not synchronizer.take_snapshot(now_ns).drivable_area.area.is_drivable[0, 0]
