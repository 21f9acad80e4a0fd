"""Measure the gaits of champions of Playground's planar tasks, and draw the first one's frames.

python -m benchmarks.gait RUN [RUN ...] --strip frames.png
"""

import argparse
from pathlib import Path

import mujoco
import numpy as np
from matplotlib.figure import Figure

import neoljax as nj
from benchmarks.harness import print_table
from neoljax.analysis.recording import record_episode

_EPISODE_COUNT, _FRAME_COUNT = 3, 10


def measure_torso(task: nj.tasks.Playground, scenes: tuple) -> np.ndarray:
    """Return the torso's forward speed, height and tilt in degrees, at each step."""
    env = task.load_env()
    data, rows = mujoco.MjData(env.mj_model), []
    for scene in scenes:
        data.qpos = scene.pose["qpos"]
        mujoco.mj_kinematics(env.mj_model, data)
        torso = data.body("torso")
        rows.append((*torso.xpos[::2], np.degrees(np.arccos(torso.xmat[8].clip(-1, 1)))))
    x, height, tilt = np.transpose(rows)
    return np.stack([np.gradient(x, env.dt * task.action_repeat), height, tilt])


def draw_strip(task: nj.tasks.Task, scenes: tuple, path: Path) -> None:
    """Draw the middle of each replay frame, side by side."""
    figure = Figure((len(scenes), 0.95))
    for axes, scene in zip(figure.subplots(1, len(scenes)), scenes, strict=True):
        for corners, color in task.picture(scene):
            axes.fill(*np.transpose(corners), color=color, linewidth=0)
        axes.set(xlim=(0.7, 2.5), ylim=(0, 1.7), aspect="equal")
        axes.axis("off")
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.03)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="run directories")
    parser.add_argument(
        "--strip", type=Path, help="an image of frames from the middle of an episode"
    )
    parser.add_argument("--interval", type=int, default=3, help="steps between the frames")
    arguments, rows = parser.parse_args(), []
    for directory in arguments.runs:
        run = nj.load(directory)
        task = run.champion.cell.require_experiment().task
        episodes = [record_episode(run.champion, seed).scenes for seed in range(_EPISODE_COUNT)]
        if arguments.strip and not rows:
            scenes = episodes[0][len(episodes[0]) // 2 :: arguments.interval]
            draw_strip(task, scenes[:_FRAME_COUNT], arguments.strip)
        speed, height, tilt = np.hstack([measure_torso(task, scenes) for scenes in episodes])
        rows.append(
            {
                "Seed": str(run.seed),
                "Fresh fitness": f"{run.fresh_fitness:.0f}",
                "Mean speed, m/s": f"{speed.mean():.2f}",
                "Median torso height, m": f"{np.median(height):.2f}",
                "Median torso tilt, degrees": f"{np.median(tilt):.0f}",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main()
