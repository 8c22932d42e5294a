"""Write output files: whole or not at all, and never over an input or a file that we did not write.

An output is a lead file, such as ``summary.json``, and those written with it. A hidden record beside the lead
has their digests, by which the next output knows what it may replace and what would be left stale.
"""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any, TypeAlias

from flowmodel.errors import ScenarioError
from flowmodel.results.output.released import released_files
from flowmodel.results.output.table_files import write_csv, write_parquet

if TYPE_CHECKING:
    import pandas as pd

    Content: TypeAlias = str | Mapping[str, object] | pd.DataFrame


def to_json(data: Any) -> str:
    """JSON text. NaN and infinity are errors, since no result may hold one."""
    return json.dumps(data, indent=2, allow_nan=False, default=lambda value: value.tolist())


def check_targets(targets: Collection[Path], inputs: Collection[Path], lead: Path | None = None) -> None:
    """Refuse, before any work is done, what ``write_files`` would refuse."""
    if targets:
        lead = lead or next(iter(targets))
        with reporting(lead):
            _check(dict.fromkeys(targets, ""), inputs, lead)


def write_files(
    contents: Mapping[Path, Content], inputs: Collection[Path] = (), lead: Path | None = None
) -> None:
    """Write text, mappings as JSON and tables, in place of all that was last written with the same ``lead``.

    A table is Parquet if its name ends so, and else CSV. The lead is the first file by default, and the others
    lie in or below its folder.
    """
    lead = lead or next(iter(contents))
    with reporting(lead), ExitStack() as stack:
        _check_places(contents, inputs)
        drafts = {target: stack.enter_context(draft(target, content)) for target, content in contents.items()}
        if len(contents) != 1:
            from filelock import FileLock

            stack.enter_context(FileLock(lead.with_name(f".{lead.name}.lock")))
        digests = {target: digest_of(path) for target, path in drafts.items()}
        earlier = _check(digests, inputs, lead)
        # The record goes first and knows both versions, so that a kill at any moment disowns no file.
        record = {
            path.relative_to(lead.parent).as_posix(): [
                known[path] for known in (digests, earlier) if path in known
            ]
            for path in digests | earlier
        }
        with draft(_record(lead), record) as path:
            path.replace(_record(lead))
        if len(drafts) > 1 and lead in drafts:
            lead.unlink(missing_ok=True)  # it comes back last, so a folder that has its lead is whole
        for path in earlier.keys() - drafts.keys():
            path.unlink(missing_ok=True)
            if path.parent != lead.parent and not any(path.parent.iterdir()):
                path.parent.rmdir()
        for target in sorted(drafts, key=lead.__eq__):
            drafts[target].replace(target)


@contextmanager
def draft(target: Path, content: Content) -> Iterator[Path]:
    """A complete file beside ``target``, which is removed unless it is moved into place."""
    path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if isinstance(content, str | Mapping):
            path.write_text(
                content if isinstance(content, str) else to_json(content) + "\n", encoding="utf-8"
            )
        else:
            (write_parquet if target.suffix.lower() == ".parquet" else write_csv)(content, path)
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def reporting(place: Path) -> Iterator[None]:
    """Turn a fault of the file system into a message."""
    try:
        yield
    except OSError as error:
        raise ScenarioError(f"cannot write {place}: {error.strerror}. Choose another place.") from None


def _check_places(targets: Collection[Path], inputs: Collection[Path]) -> None:
    for target in targets:
        if target.exists() and any(source.exists() and target.samefile(source) for source in inputs):
            raise ScenarioError(
                f"{target} is a file that the scenario reads. Write the output somewhere else."
            )
        if target.is_dir() or any(parent.is_file() for parent in target.parents):
            raise ScenarioError(
                f"{target} cannot be written: a folder or file is in the way. Choose another place."
            )
        if target.is_symlink() or (target.exists() and not target.is_file()):
            raise ScenarioError(f"{target} is a link or a device. Give the name of a plain file.")
        folder = next(parent for parent in target.absolute().parents if parent.exists())
        NamedTemporaryFile(dir=folder, prefix=f".{target.name}.", suffix=".part").close()


def _check(targets: Mapping[Path, str], inputs: Collection[Path], lead: Path) -> dict[Path, str]:
    """The digest of each file of the earlier output, once it is sure that nothing else would be lost.

    ``targets`` has the new digests, where they are known.
    """
    _check_places(targets, inputs)
    earlier = _earlier(lead)
    _check_places(earlier, inputs)
    for path in {**earlier, **targets}:
        if earlier.get(path) or not path.exists():
            continue
        if path.stat().st_size and digest_of(path) != targets.get(path):
            why = (
                "has been changed since flowmodel wrote it"
                if path in earlier
                else "was not written by this command"
            )
            raise ScenarioError(
                f"{path} {why}, and would be lost. Move or remove it, or choose another place."
            )
    return {path: digest for path, digest in earlier.items() if digest}


def _earlier(lead: Path) -> dict[Path, str]:
    """The files that are left of the last output with this lead: each one's digest, or nothing if it has changed."""
    if not _record(lead).exists():
        return {path: digest_of(path) if intact else "" for path, intact in released_files(lead).items()}
    try:
        record = {
            lead.parent / name: list(known) for name, known in json.loads(_record(lead).read_bytes()).items()
        }
    except (ValueError, TypeError, AttributeError):
        return {}
    inside = (
        path for path in record if path.is_file() and path.resolve().is_relative_to(lead.parent.resolve())
    )
    return {path: digest if (digest := digest_of(path)) in record[path] else "" for path in inside}


def _record(lead: Path) -> Path:
    return lead.with_name(f".{lead.name}.flowmodel")


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
