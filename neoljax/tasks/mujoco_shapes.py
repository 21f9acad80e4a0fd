"""An orthographic projection of a MuJoCo model's geoms to `Shape`s, which needs no OpenGL."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from neoljax.tasks.shapes import ACCENT_COLOR, GOAL_COLOR, GROUND_COLOR, Shape

if TYPE_CHECKING:
    from mujoco import MjData, MjModel

_FRAME_SIZE, _FRAME_FILL = np.array([3.0, 2.0]), 0.9
_OBLIQUE_ELEVATION = np.radians(20)
_POSE_SAMPLE_COUNT = 64
_VISIBLE_GROUP_COUNT = 3  # as in MuJoCo's viewer: robots have collision geoms in the later groups
_DISTANT_COLOR, _MARKER_COLOR = "#8fbbda", "#888888"
# An outline has one vertex for each direction. None is parallel to an axis, where boxes have ties.
_ANGLES = (np.arange(32) + 0.5) * (2 * np.pi / 32)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)


class _Camera(NamedTuple):
    """An orthographic camera.

    Attributes:
        axes: The world directions of the frame's right and top, and of the viewer, as rows.
        body: The root body that it follows.
        tracking_mask: Whether it follows `body` along each world axis.
        scale: Frame units per meter.
        origin: The frame position of the point that it follows.
    """

    axes: Float[np.ndarray, "3 3"]
    body: int
    tracking_mask: np.ndarray
    scale: float
    origin: Float[np.ndarray, "2"]

    def project_points(self, points: np.ndarray, data: "MjData") -> np.ndarray:
        """Return the frame positions of world `points`, which have shape `(count, 3)`."""
        target = data.xpos[self.body] * self.tracking_mask
        return self.origin + self.scale * (points - target) @ self.axes[:2].T


def _select_axes(model: "MjModel", data: "MjData") -> np.ndarray:
    """Look along the normal of a planar mechanism, and obliquely from above at any other."""
    import mujoco

    is_hinge = model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE
    is_slide = model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE
    is_planar = (is_hinge | is_slide).all() & np.isclose(
        np.abs(data.xaxis), is_hinge[:, None], atol=1e-3
    ).all(0)
    elevation = 0.0 if is_planar[1] else np.pi / 2 if is_planar[2] else _OBLIQUE_ELEVATION
    sine, cosine = np.sin(elevation), np.cos(elevation)
    return np.array([[1, 0, 0], [0, sine, cosine], [0, -cosine, sine]])


def _find_visible_geoms(model: "MjModel") -> np.ndarray:
    return np.flatnonzero((model.geom_group < _VISIBLE_GROUP_COUNT) & (model.geom_rgba[:, 3] > 0))


def _randomize_joints(
    model: "MjModel", data: "MjData", body: int, generator: np.random.Generator
) -> None:
    """Sample the joint positions of the tree of `body`, except for unlimited translations."""
    import mujoco

    for joint in np.flatnonzero(model.body_rootid[model.jnt_bodyid] == body):
        positions, is_limited = data.joint(joint).qpos, model.jnt_limited[joint]
        if len(positions) > 1:  # a free or ball joint, whose last four values are a quaternion
            positions[-4:] = generator.normal(size=4)
        elif is_limited or model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE:
            low, high = model.jnt_range[joint] if is_limited else (-np.pi, np.pi)
            positions[0] = generator.uniform(low, high)
    mujoco.mj_kinematics(model, data)


@functools.lru_cache(maxsize=8)
def _create_camera(model: "MjModel") -> _Camera:
    """Return a camera whose frame holds the moving geoms in a sample of joint positions."""
    import mujoco

    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    body = int(model.body_rootid[model.jnt_bodyid[0]])
    translation_types = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)
    is_translation = np.isin(model.jnt_type, translation_types)
    is_mobile = (is_translation & (model.jnt_limited == 0) & (model.jnt_bodyid == body)).any()
    has_gravity = not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_GRAVITY
    tracking_mask = np.array([True, True, not has_gravity]) & is_mobile
    camera = _Camera(_select_axes(model, data), body, tracking_mask, 1.0, np.zeros(2))

    geoms = _find_visible_geoms(model)
    geoms = geoms[model.body_weldid[model.geom_bodyid[geoms]] > 0]
    generator, radii = np.random.default_rng(0), model.geom_rbound[geoms, None]
    corners = [np.zeros(2)] if is_mobile else []  # a mobile body may fall to the ground
    for _ in range(_POSE_SAMPLE_COUNT):
        centers = camera.project_points(data.geom_xpos[geoms], data)
        corners += [*centers - radii, *centers + radii]
        _randomize_joints(model, data, body, generator)
    low, high = np.min(corners, 0), np.max(corners, 0)
    scale = float(_FRAME_FILL * (_FRAME_SIZE / (high - low)).min())
    return camera._replace(scale=scale, origin=(_FRAME_SIZE - scale * (low + high)) / 2)


def _find_support_points(model: "MjModel", geom: int, directions: np.ndarray) -> np.ndarray:
    """Return the farthest point of a geom along each unit direction, both in its own frame."""
    import mujoco

    size, signs, geom_types = model.geom_size[geom], np.sign(directions), mujoco.mjtGeom
    match geom_types(model.geom_type[geom]):
        case geom_types.mjGEOM_SPHERE:
            return size[0] * directions
        case geom_types.mjGEOM_CAPSULE:
            return size[0] * directions + signs * [0, 0, size[1]]
        case geom_types.mjGEOM_CYLINDER:
            radial = np.exp(1j * np.arctan2(directions[:, 1], directions[:, 0])) * size[0]
            return np.stack([radial.real, radial.imag, signs[:, 2] * size[1]], 1)
        case geom_types.mjGEOM_ELLIPSOID:
            return size**2 * directions / np.linalg.norm(size * directions, axis=1, keepdims=True)
        case geom_types.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            return vertices[(vertices @ directions.T).argmax(0)]
    return signs * size


def _project_ground(camera: _Camera, data: "MjData", height: float) -> list[Shape]:
    """Return a horizontal plane, with a grid of markers that shows the camera's motion."""
    is_side_view = camera.axes[1, 1] == 0
    spacing = 2.0 ** np.round(np.log2(0.6 / camera.scale))
    steps = np.arange(-8, 9)
    x, y = np.meshgrid(steps, [0] if is_side_view else steps)
    center = np.round(data.xpos[camera.body] / spacing)
    points = np.stack([center[0] + x.ravel(), center[1] + y.ravel(), 0 * x.ravel()], 1) * spacing
    markers = camera.project_points(points + np.array([0, 0, height]), data)
    if not is_side_view:
        return [Shape.from_rectangle(x, y, 0.03, 0.03, _MARKER_COLOR) for x, y in markers]
    level = max(float(markers[0, 1]), 0.0)
    ticks = [Shape.from_rectangle(x, level / 2, 0.02, level, _MARKER_COLOR) for x, _ in markers]
    return [Shape.from_terrain([0, 3], [level, level]), *ticks]


def project_geoms(model: "MjModel", **pose: ArrayLike) -> list[Shape]:
    """Return the ground and the outlines of the visible geoms of `model`, the farthest first.

    A mesh is drawn as its convex hull, and a height field as a plane. Vertical planes are omitted.

    Args:
        pose: The values of the `MjData` fields `qpos`, `mocap_pos` and `mocap_quat`.
    """
    import mujoco

    camera, data = _create_camera(model), mujoco.MjData(model)
    for name, values in pose.items():
        getattr(data, name)[:] = values
    mujoco.mj_kinematics(model, data)
    ground_types = int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_HFIELD)
    depths = (data.geom_xpos - data.xpos[camera.body]) @ camera.axes[2]
    ground, scenery, bodies = [], [], []
    for geom in sorted(_find_visible_geoms(model), key=lambda geom: round(depths[geom], 4)):
        position, rotation = data.geom_xpos[geom], data.geom_xmat[geom].reshape(3, 3)
        if model.geom_type[geom] in ground_types:
            if rotation[2, 2] > 0.99:
                ground = _project_ground(camera, data, position[2])
            continue
        points = _find_support_points(model, geom, _DIRECTIONS @ camera.axes[:2] @ rotation)
        outline = camera.project_points(position + points @ rotation.T, data)
        body = model.geom_bodyid[geom]
        if model.body_mocapid[model.body_rootid[body]] >= 0:
            scenery.append(Shape(outline, GOAL_COLOR))
        elif model.body_weldid[body] == 0:
            scenery.insert(0, Shape(outline, GROUND_COLOR))
        else:
            is_distant = depths[geom] * camera.scale < -0.01
            bodies.append(Shape(outline, _DISTANT_COLOR if is_distant else ACCENT_COLOR))
    return [*ground, *scenery, *bodies]
