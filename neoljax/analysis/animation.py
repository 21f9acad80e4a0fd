"""An episode as an animated GIF: the environment, above a plot of the weight changes."""

import base64
import html
import io
import os
from collections.abc import Callable
from pathlib import Path

import matplotlib
import numpy as np
from jaxtyping import PyTree
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image, ImageDraw, ImageFont

from neoljax.analysis import portraits, recording
from neoljax.base.errors import UsageError
from neoljax.base.tracing import wrap_user_errors
from neoljax.experiment.individual import Individual
from neoljax.interactive.matches import resolve_players
from neoljax.interactive.networks import resolve_network, select_run
from neoljax.storage.files import check_output_path, write_output_file
from neoljax.tasks import Task

_WIDTH, _HEIGHT, _CAPTION_HEIGHT = 480, 320, 24
_MAX_FRAME_COUNT, _FRAME_MILLISECONDS = 500, 40


class ReplayPath(Path):
    """The path of a GIF, which a notebook displays as the animation."""

    def with_segments(self, *segments: str | os.PathLike[str]) -> Path:  # type: ignore[override]
        """Return a plain `Path` for any derived path, such as `parent`."""
        return Path(*segments)

    def _repr_html_(self) -> str | None:
        if not self.is_file():
            return None
        data = base64.b64encode(self.read_bytes()).decode()
        return f'<img alt="{html.escape(self.name)}" src="data:image/gif;base64,{data}">'


def _render_scene(task: Task, scene: PyTree) -> Image.Image | None:
    """Render a Gymnasium frame or an environment state. Return None if the task has no picture."""
    if task.execution_mode == "host":
        image = Image.fromarray(np.asarray(scene)).convert("RGB")
        return image.resize((_WIDTH, _WIDTH * image.height // image.width))
    if not (shapes := task.picture(scene)):
        return None
    image = Image.new("RGB", (2 * _WIDTH, 2 * _HEIGHT), "white")  # supersampled, for antialiasing
    for corners, color in shapes:
        x, y = np.asarray(corners, float).T * _HEIGHT
        ImageDraw.Draw(image).polygon(list(zip(x, 2 * _HEIGHT - y, strict=True)), color)
    return image.reduce(2)


def _create_plot_renderer(
    individual: Individual, weights: np.ndarray
) -> Callable[[int], Image.Image]:
    """Plot `weights` once, and return a function that adds a cursor at a step to a copy."""
    figure = portraits.plot_weight_changes(individual, weights, height=2.2)
    figure.set_dpi(_WIDTH / figure.get_figwidth())
    canvas, (axes,) = FigureCanvasAgg(figure), figure.axes
    canvas.draw()
    background = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

    def render_plot(step: int) -> Image.Image:
        image, endpoints = background.copy(), [(step, 0), (step, 1)]
        pixels = axes.get_xaxis_transform().transform(endpoints)
        ImageDraw.Draw(image).line([(x, image.height - y) for x, y in pixels], "black")
        return image

    return render_plot


def replay(
    network: object, path: str | os.PathLike, *, seed: int = 0, overwrite: bool = False
) -> Path:
    """Write a GIF of one episode: at most 500 frames, of at most the first 2,000 steps.

    A task without a `picture` shows only the weights. A shared environment is filled with the last
    population of a steady-state run, or else with copies of the network.

    Args:
        network: An `Individual`, a `Run` (its champion) or a `Sweep` (its best champion).
            For a `MultiAgentTask`, also a list of one for each agent.
        path: The output file, ending in `.gif`.
        seed: Selects the episode.
        overwrite: Whether to replace an existing file.

    Returns:
        The path that was written. A notebook displays it as the animation.

    Raises:
        UsageError: If `path` has another suffix, or exists and `overwrite` is false, or if the
            task has no episodes.
    """
    players = resolve_players(network) if isinstance(network, list | tuple) else []
    individual = resolve_network(players[0] if players else network)
    path = check_output_path(path, overwrite=overwrite)
    if path.suffix.lower() != ".gif":
        raise UsageError(f"path={path} must end in .gif: a replay is a GIF.")
    experiment = individual.cell.require_experiment()
    task, render_plot = experiment.task, None
    frame_interval = -(-min(task.step_limit, recording.MAX_RECORDED_STEPS) // _MAX_FRAME_COUNT)
    with wrap_user_errors("Replaying"):
        if players:
            episode = recording.record_shared_episode(players, seed)
        elif task.agents_per_env and not experiment.rule.keeps_state_between_episodes:
            individuals = getattr(select_run(network), "kept", {}).get("population", [individual])
            episode = recording.record_shared_episode(list(individuals), seed)
        else:
            episode = recording.record_episode(individual, seed, render_every=frame_interval)
            render_plot = _create_plot_renderer(individual, episode.weights)
    last_step = len(episode.scenes) - 1
    font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 13)
    truncation_note = "" if episode.is_complete else f" (the first {last_step:,})"

    def render_frame(step: int) -> Image.Image:
        header = Image.new("RGB", (_WIDTH, _CAPTION_HEIGHT), "white")
        caption = f"Step {step:,}{truncation_note}, return {episode.returns[step]:.5g}"
        ImageDraw.Draw(header).text((8, 4), caption, "black", font)
        plot = render_plot(step) if render_plot else None
        panels = header, _render_scene(task, episode.scenes[step]), plot
        return Image.fromarray(np.concatenate([np.asarray(panel) for panel in panels if panel]))

    # With one shared palette, a frame stores only the pixels that changed.
    steps = range(0, last_step + 1, frame_interval)
    samples = np.concatenate([np.asarray(render_frame(x)) for x in steps[:: len(steps) // 8 + 1]])
    palette = Image.fromarray(samples).quantize(255, Image.Quantize.FASTOCTREE)
    frames = (render_frame(x).quantize(palette=palette, dither=Image.Dither.NONE) for x in steps)
    buffer, timing = io.BytesIO(), {"duration": _FRAME_MILLISECONDS, "loop": 0}
    next(frames).save(buffer, "GIF", save_all=True, append_images=frames, **timing)
    return ReplayPath(write_output_file(path, buffer.getvalue(), overwrite=overwrite))
