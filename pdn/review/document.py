"""`pdn.report`: results as one HTML page that needs no other file."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from pdn.analysis.opening import open as open_result
from pdn.analysis.signoff.result import Signoff
from pdn.base.display import Displayed, Section, as_html
from pdn.base.errors import InputError
from pdn.base.files import HTML, check_outputs, replacing
from pdn.base.progress import stage
from pdn.base.text import printable
from pdn.base.units import format_quantity, millivolts
from pdn.base.version import __version__
from pdn.review.chapters import Chapter, chapters_of, overall
from pdn.review.figures import HALF, THIRD, picture
from pdn.review.sections import Evidence
from pdn.review.sources import Sources

_ASSETS = files("pdn.review") / "assets"
_SCRIPTS = "drawing.js", "maps.js", "chart.js", "explorer.js"  # each uses those before it


@dataclass(frozen=True)
class Report(Displayed):
    """A page that was written.

    Attributes
    ----------
    path, size
        The file, and its size in bytes.
    verdict
        The worst of the sign-off and the corners; None without either.

    Examples
    --------
    >>> pdn.report(pdn.impedance("zhang-2014"), output="z.html").verdict is None
    True
    """

    path: Path
    size: int  # bytes
    verdict: str | None  # the worst of the sign-off and the corners; None without either

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints.

        Returns
        -------
        dict
            Figures in SI units, by name.
        """
        return vars(self) | {"path": str(self.path)}

    def sections(self) -> list[Section]:
        return [f"Wrote {self.path} ({format_quantity(self.size, 'B')})"]


@stage("Making the report")
def report(*results: Any, output: str | Path | None = None) -> Report:
    """Write a page for a design review, which works offline and prints.

    Parameters
    ----------
    results
        At most one sign-off, and any results of `impedance`, `sweep`, `worst_case`, `corners`,
        `sensitivity`, `fix` and `compare`; or the HDF5 files of those.
    output
        Where to write it. By default, the first file's name as .html, or else report.html.

    Returns
    -------
    Report
        The page's path, its size in bytes, and its verdict.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> run = pdn.signoff("zhang-2014", step)
    >>> pdn.report(run, pdn.impedance("zhang-2014"), output="review.html").verdict
    'pass'
    """
    paths = [Path(result) for result in results if isinstance(result, str | Path)]
    path = Path(output or (paths[0].with_suffix(".html") if paths else "report.html"))
    check_outputs([(path, HTML)], paths)
    opened = [open_result(r) if isinstance(r, str | Path) else r for r in results]
    runs = [result for result in opened if isinstance(result, Signoff)]
    if not opened:
        raise InputError("there is nothing to report; give a result, or a file that -o stored")
    if len(runs) > 1:
        raise InputError("a report holds one sign-off; set two side by side with pdn compare")
    run = runs[0].tightest_first() if runs else None
    chapters = chapters_of([result for result in opened if result not in runs], run)
    sources = Sources.of(run, chapters)
    check_outputs([path], sources.files)
    page = _render(run, chapters, sources).encode(errors="backslashreplace")
    with replacing(path) as scratch:
        scratch.write_bytes(page)
    return Report(path, len(page), overall(run, chapters))


def _render(run: Signoff | None, chapters: list[Chapter], sources: Sources) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("pdn.review", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"quantity": format_quantity, "mv": millivolts, "printable": printable}
    pages.filters["base64"] = _base64
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = "\n".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS)
    evidence = Evidence(run, chapters) if run else None
    return pages.get_template("page.html").render(
        run=run,
        opening=evidence.opening() if evidence else None,
        panels=evidence.panels() if evidence else [],
        chapters=chapters,
        sources=sources,
        verdict=overall(run, chapters),
        version=__version__,
        picture=picture,
        half=HALF,
        third=THIRD,
        show=lambda *sections: Markup(as_html(*sections)),
        style=Markup((_ASSETS / "page.css").read_text("utf-8")),
        script=Markup(script),
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
