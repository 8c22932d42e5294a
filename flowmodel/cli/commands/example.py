"""``flowmodel example``."""

import re
from pathlib import Path
from typing import Annotated

import typer

from flowmodel.cli.common import option
from flowmodel.errors import check_choice
from flowmodel.scenario.examples import FOLDER, examples, scripts


def command(
    name: Annotated[str | None, typer.Argument(help="The scenario to print.", show_default=False)] = None,
    out: Annotated[Path | None, option("DIR", "Copy it and its files here; with no name, all.")] = None,
) -> None:
    """List the shipped scenarios and scripts, or print one."""
    shipped = dict(sorted((examples() | scripts()).items()))
    if name is None and out is not None:
        _copy([path for path in FOLDER.iterdir() if path.is_file()], out)
        print(f"The {len(shipped)} examples are in {out}.")
        return
    if name is None:
        width = max(map(len, shipped))
        for stem, path in shipped.items():
            title = re.search(r"^(?:# )?name: *(.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            print(f"{stem:{width}}  {title[1].strip(chr(34)) if title else ''}")
        return
    check_choice(name, shipped, "NAME")
    path = shipped[str(name)]
    text = path.read_text(encoding="utf-8")
    beside = [
        other for other in path.parent.rglob("*.*") if f" {other.relative_to(path.parent).as_posix()}" in text
    ]
    needed = [
        other for other in beside if other.suffix not in (".yaml", ".py") or other.parent != path.parent
    ]
    if out is None:
        print(text, end="")
        if needed:
            typer.echo(
                f"It reads {', '.join(other.name for other in needed)}; add --out DIR to copy all.", err=True
            )
        return
    _copy([path, *needed], out)
    print(out / path.name)


def _copy(files: list[Path], out: Path) -> None:
    from flowmodel.results.output.files import write_files

    write_files({out / file.relative_to(FOLDER): file.read_text(encoding="utf-8") for file in files})
