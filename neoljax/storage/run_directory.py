"""The output directory of a run or sweep: its file paths and its write lock."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from neoljax.base.text import StorageError
from neoljax.experiment.plan import SINGLE_RUN_CHECKPOINT, Plan
from neoljax.storage.checkpoint import Checkpoint
from neoljax.storage.files import TEMPORARY_SUFFIX
from neoljax.storage.manifest import read_manifest, write_manifest

MANIFEST_FILENAME, _LOCK_FILENAME = "settings.toml", ".lock"
# The result files that only a single run has. They are derived from its checkpoint.
_SINGLE_RUN_FILENAMES = (
    "champion.json",
    "archive.csv",
    "pareto_front.csv",
    "novelty_archive.csv",
    "species.csv",
)


class RunDirectory:
    """The directory in which a plan is saved. It need not exist yet.

    Attributes:
        environments: The distinct results of `describe_environment` under which the plan has run.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()
        self.environments: list[dict[str, str]] = []
        self._stored_kind: str | None = None

    def check_empty(self) -> None:
        """Raise `StorageError` if the path is a file or a non-empty directory."""
        if (self.path / MANIFEST_FILENAME).exists():
            raise StorageError(
                f"{self.path} already contains a run. Choose another directory, or continue that "
                "run with `neoljax resume` or nj.resume."
            )
        # A process that was killed during startup leaves these files.
        stale_names = {_LOCK_FILENAME, MANIFEST_FILENAME + TEMPORARY_SUFFIX}
        if self.path.is_file() or {path.name for path in self.path.glob("*")} - stale_names:
            raise StorageError(f"{self.path} is not an empty directory. Choose a new or empty one.")

    def check_manifest_exists(self) -> None:
        """Raise `StorageError` unless the directory contains a manifest."""
        if not (self.path / MANIFEST_FILENAME).is_file():
            raise StorageError(
                f"{self.path} contains no {MANIFEST_FILENAME}. Pass the directory that --out or "
                "out= named."
            )

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the exclusive write lock. The operating system releases it if the process dies."""
        lock = filelock.FileLock(self.path / _LOCK_FILENAME, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise StorageError(
                f"Another process is writing to {self.path}. Wait for it, or choose another "
                "directory."
            ) from None
        except OSError as error:
            raise StorageError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def read_plan(self, parts: Iterable[object] = (), *, allow_changed_code: bool = False) -> Plan:
        """Read the plan from the manifest, taking custom components from `parts`."""
        self.check_manifest_exists()
        plan, self.environments = read_manifest(
            self.path / MANIFEST_FILENAME, parts, allow_changed_code=allow_changed_code
        )
        self._stored_kind = plan.kind
        return plan

    def write_plan(self, plan: Plan, environment: dict[str, str]) -> None:
        """Write the manifest, appending `environment` to `environments` if it is new."""
        self.environments += [environment] * (environment not in self.environments)
        if (self._stored_kind, plan.kind) == ("run", "sweep"):
            for path in (self.path / name for name in _SINGLE_RUN_FILENAMES):
                if path.exists():
                    path.rename(path.with_name(f"first-run-{path.name}"))
        write_manifest(self.path / MANIFEST_FILENAME, plan, self.environments)

    def get_checkpoint_path(self, plan: Plan, index: int) -> Path:
        """Return the checkpoint path of `plan.runs[index]`."""
        number = plan.get_checkpoint_number(index)
        name = "checkpoint" if number == SINGLE_RUN_CHECKPOINT else f"checkpoints/{number:06}"
        return self.path / f"{name}.safetensors"

    def read_checkpoint(self, plan: Plan, index: int) -> Checkpoint | None:
        """Return the checkpoint of `plan.runs[index]`, or None if none has been written.

        Raises:
            StorageError: If the file is unreadable, or its settings differ from those of `plan`.
        """
        path = self.get_checkpoint_path(plan, index)
        if not path.exists():
            return None
        checkpoint = Checkpoint.from_file(path)
        cell, seed = plan.cells[index // len(plan.seeds)], plan.seeds[index % len(plan.seeds)]
        settings = cell.settings | {"seed": seed, "target": plan.budget.target}
        settings["schedule"] = cell.schedule
        for key, saved_value in ({"schedule": {}} | checkpoint.metadata["made_with"]).items():
            if settings.get(key) == saved_value:
                continue
            # JSON stores a tuple as a list.
            parsed_value = tuple(saved_value) if isinstance(saved_value, list) else saved_value
            if settings.get(key) != parsed_value:
                raise StorageError(
                    f"{path} was saved with {key}={saved_value}, but {MANIFEST_FILENAME} has "
                    f"{key}={settings.get(key)}. Revert that edit, or use a new output directory."
                )
        return checkpoint
