"""report.html: one page that works offline, for judging a run and rejecting bad fits."""

from __future__ import annotations

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from string import Template

from smplifyx_cam.fits import Fits
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.report.contents import MAX_SHOWN, page_contents
from smplifyx_cam.report.results import read_fits, read_record, results_folder

REPORT_NAME = "report.html"


def write_report(
    out_dir: str | Path, fits: Fits | None = None, *, max_shown: int = MAX_SHOWN, link_large: bool = True
) -> Path:
    """Write the report of an output folder, and return its path. `fits` saves reading them from there.

    With `link_large`, photos that would be slow to shrink are linked instead of included.
    """
    out = Path(out_dir)
    folder, fits = results_folder(out), read_fits(out) if fits is None else fits
    data, blobs = page_contents(fits, read_record(out), folder, max_shown, link_large)
    script = "\n".join(_part(name) for name in ("draw.js", "panels.js", "page.js"))
    # Users' text reaches the page only as JSON with no "<" in it, and blobs are base64 or percent-encoded.
    page = Template(_part("page.html")).substitute(
        style=_part("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        blobs="\n".join(
            f'<script type="text/plain" id="{name}">{blob}</script>' for name, blob in blobs.items()
        ),
    )
    with atomic_write(folder / REPORT_NAME) as file:
        file.write(page.encode())
    return folder / REPORT_NAME


def _part(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")
