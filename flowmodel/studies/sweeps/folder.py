"""The folder in which points are stored as they end, with copies of the files that they read."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from flowmodel.errors import ScenarioError
from flowmodel.results.output.files import draft, to_json, write_files
from flowmodel.routing.policy import Policy
from flowmodel.scenario.document import Source
from flowmodel.scenario.model import Scenario
from flowmodel.spec import ScriptKind, is_from_script
from flowmodel.studies.sweeps.packing import fingerprint
from flowmodel.studies.sweeps.point import Job, Record, build

FORMAT = 1
MANIFEST, POINTS, INPUTS = "sweep.json", "points.jsonl", "inputs"


class Folder:
    """Records by key. A key is a digest of the scenario, of its files' contents and of flowmodel itself."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._offsets: dict[str, int] = {}
        self._succeeded: set[str] = set()
        self._copies: dict[tuple[Path, ...], str] = {}
        self._objects: dict[int, tuple[object, str]] = {}
        self._lock = FileLock(self.path / f".{POINTS}.lock", blocking=False)
        if (self.path / MANIFEST).exists():
            self._check_format()
        elif (self.path / POINTS).exists():
            raise ScenarioError(f"{self.path / POINTS} belongs to no sweep. Choose another folder.")

    def _check_format(self) -> None:
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
            if (version := manifest["format"]) == FORMAT and manifest["flowmodel"]:
                return
        except (OSError, ValueError, KeyError, TypeError):
            message = "this is not the manifest of a sweep. Choose another folder."
        else:
            message = f"this flowmodel reads sweep format {FORMAT}, not {version!r}. Upgrade flowmodel."
        raise ScenarioError(message, place=str(self.path / MANIFEST))

    def index(self) -> bool:
        """Find the stored points. Return whether the last line is whole."""
        offset, line = 0, b"\n"
        with self._opened("rb") as file:
            for line in file:
                with suppress(
                    ValueError, KeyError, TypeError
                ):  # a kill cut it short, so its point runs again
                    self._note(json.loads(line), offset)
                offset += len(line)
        return line.endswith(b"\n")

    def _note(self, record: Record, offset: int) -> None:
        self._offsets[record["point"]] = offset
        if "figures" in record:
            self._succeeded.add(record["point"])

    @contextmanager
    def _opened(self, mode: str) -> Iterator[Any]:
        with self._reporting(), (self.path / POINTS).open(mode) as file:
            yield file

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ScenarioError(f"cannot use {error.filename or self.path}: {error.strerror}.") from None

    def begin(self, lead: str, **about: Any) -> None:
        """Take the folder until ``close``, and remove the earlier output of this ``lead``, which may now be stale."""
        manifest = to_json({"format": FORMAT, "flowmodel": build(), **about}) + "\n"
        with self._reporting():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except Timeout:
                raise ScenarioError(
                    f"another sweep or design is at work in {self.path}. Wait for it, or choose another folder."
                ) from None
            write_files({}, lead=self.path / lead)
            with draft(self.path / MANIFEST, manifest) as path:
                path.replace(self.path / MANIFEST)
        with self._opened("ab") as file:
            if not self.index():
                file.write(b"\n")

    def close(self) -> None:
        self._lock.release()

    def has(self, key: str) -> bool:
        """Whether the point has a result. One that failed is tried again."""
        return key in self._succeeded

    def store(self, job: Job, record: Record) -> None:
        record = {"point": job.key, **record, "scenario": job.data}
        line = (json.dumps(record, default=self._stand_in) + "\n").encode()
        with self._opened("ab") as file:
            file.write(line)
            file.flush()
            self._note(record, file.tell() - len(line))

    def read(self, key: str) -> Record:
        if key not in self._offsets:
            raise ScenarioError(
                f"the point {key} is missing. Run the sweep again.", place=str(self.path / POINTS)
            )
        with self._opened("rb") as file:
            file.seek(self._offsets[key])
            return json.loads(file.readline())

    def scenario(self, key: str) -> Scenario:
        """A stored point's scenario, which reads this folder's copies of its files."""
        return Scenario.from_data(self.read(key)["scenario"], Source(folder=self.path))

    def job(self, scenario: Scenario) -> Job:
        """The scenario, turned to copies of its files so that no edit can reach a point that is under way."""
        data = {key: value for key, value in scenario.to_data().items() if key not in ("sweep", "design")}
        implied = Policy.kinds.get(scenario.fabric.default_routing or "")
        if scenario.routing is None and implied and is_from_script(implied):  # no worker knows it by name
            data["routing"] = implied.model_validate(scenario.fabric.default_routing).to_data()
        moved, files = dict[str, str](), list[str]()
        for group in _file_groups(scenario):
            home = self._copies.get(group) or self._copies.setdefault(group, self._copy(group))
            moved |= {str(path): f"{home}/{path.name}" for path in group} | {str(group[0].parent): home}
            files += [moved[str(path)] for path in group]
        data = _replaced(data, moved) if moved else data
        text = json.dumps([build(), data, *_classes(data)], default=self._stand_in)
        return Job(hashlib.sha256(text.encode()).hexdigest()[:24], data, tuple(files))

    def _copy(self, group: Sequence[Path]) -> str:
        scratch, digest = self.path / INPUTS / f".{os.getpid()}.part", hashlib.sha256()
        with self._reporting():
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(parents=True)
            for path in group:
                with shutil.copyfile(path, scratch / path.name).open("rb") as copy:
                    digest.update(os.fsencode(path.name) + hashlib.file_digest(copy, "sha256").digest())
            home = f"{INPUTS}/{digest.hexdigest()[:24]}"
            (self.path / home).mkdir(exist_ok=True)
            for path in group:
                (scratch / path.name).replace(self.path / home / path.name)
            scratch.rmdir()
        return home

    def _stand_in(self, value: object) -> str:
        """A digest for a graph, table or class that was given from Python."""
        if id(value) not in self._objects:
            self._objects[id(value)] = (value, fingerprint(value))
        return f"<{type(value).__name__} {self._objects[id(value)][1]}>"


def _file_groups(scenario: Scenario) -> Iterator[tuple[Path, ...]]:
    """The files of each key or workload item. Those that share a folder stay together, as a trace's ranks must."""
    for _, value in scenario:
        for part in value if isinstance(value, tuple) else [value]:
            files = [part] if isinstance(part, Path) else part.files() if hasattr(part, "files") else []
            for parent in dict.fromkeys(path.parent for path in files):
                yield tuple(sorted({path for path in files if path.parent == parent}))


def _classes(data: Any) -> Iterator[type]:
    """The script's own classes in a scenario's data."""
    if isinstance(data, ScriptKind):
        yield data.spec
    elif isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from _classes(value)


def _replaced(data: Any, moved: Mapping[str, str]) -> Any:
    if isinstance(data, dict):
        return {key: _replaced(value, moved) for key, value in data.items()}
    if isinstance(data, list):
        return [_replaced(value, moved) for value in data]
    return moved.get(data, data) if isinstance(data, str) else data
