"""Projected geoms, against MuJoCo's ray casting and the model's dimensions."""

import numpy as np
import pytest
from matplotlib.path import Path

import neoljax as nj
from neoljax.tasks.hopper import HopperState
from neoljax.tasks.mujoco_shapes import project_geoms
from neoljax.tasks.shapes import GOAL_COLOR, GROUND_COLOR

mujoco = pytest.importorskip("mujoco")

# The mocap sphere has radius 1 at the origin, so its outline gives the camera's scale and offset.
MODEL = """<mujoco>
  <asset><mesh name="wedge" vertex="0 0 0  .8 0 0  0 .5 0  0 0 .6"/></asset>
  <worldbody>
    <body mocap="true"><geom size="1" group="1"/></body>
    <body><joint axis="{axis}"/><geom {geom} pos=".1 0 .2" euler="20 30 40"/></body>
    <geom size="2" group="3"/>
  </worldbody>
</mujoco>"""
GEOMS = {
    "sphere": 'size=".4"',
    "capsule": 'size=".2 .4"',
    "cylinder": 'size=".2 .4"',
    "ellipsoid": 'size=".2 .4 .6"',
    "box": 'size=".2 .3 .5"',
    "mesh": 'mesh="wedge"',
}


@pytest.mark.parametrize("geom_type", GEOMS)
@pytest.mark.parametrize(("axis", "up"), [("0 1 0", (0, 0, 1)), ("0 0 1", (0, 1, 0))])
def test_outline_contains_the_points_where_rays_hit_the_geom(geom_type, axis, up):
    geom = f'type="{geom_type}" {GEOMS[geom_type]}'
    model = mujoco.MjModel.from_xml_string(MODEL.format(axis=axis, geom=geom))
    reference, shape = project_geoms(model, qpos=[0.7])
    assert reference.colour == GOAL_COLOR
    origin = reference.corners.mean(0)
    scale = np.linalg.norm(reference.corners[0] - origin)
    data = mujoco.MjData(model)
    data.qpos = 0.7
    mujoco.mj_kinematics(model, data)
    axes, groups = np.array([(1.0, 0, 0), up]), np.uint8([1, 0, 0, 0, 0, 0])
    points, direction = np.random.default_rng(0).uniform(-1, 1, (2000, 2)), -np.cross(*axes)
    is_hit = np.array(
        [
            mujoco.mj_ray(model, data, x - 5 * direction, direction, groups, 1, -1, None) > 0
            for x in points @ axes
        ]
    )
    is_inside = Path(shape.corners).contains_points(origin + scale * points)
    assert is_hit.sum() > 50
    assert not (is_inside & ~is_hit).any()
    assert is_inside.sum() > 0.95 * is_hit.sum()  # the polygon is inscribed


def test_hopper_picture_follows_the_torso_while_ground_markers_move():
    def draw_hopper(x):
        positions = np.float32([x, 1.25, 0, 0, 0, 0])
        shapes = nj.tasks.Hopper().picture(HopperState(positions, positions, positions))
        assert shapes[0].colour == GROUND_COLOR
        return [np.array([shape.corners for shape in x]) for x in (shapes[1:-4], shapes[-4:])]

    (markers, limbs), (moved_markers, moved_limbs) = draw_hopper(0), draw_hopper(0.1)
    np.testing.assert_allclose(moved_limbs, limbs, atol=1e-6)
    assert ((limbs > 0) & (limbs < [3, 2])).all()
    scale = (limbs[..., 1].max() - markers[..., 1].max()) / 1.5  # the torso's top is at 1.5 m
    np.testing.assert_allclose((markers - moved_markers)[..., 0], 0.1 * scale, rtol=1e-2)
