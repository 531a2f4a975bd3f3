"""`smplifyx-cam report`."""

from pathlib import Path
from typing import Annotated

import typer

Results = Annotated[Path, typer.Argument(help="A run's output folder, or its fits.npz.")]
FittedBody = Annotated[
    str | None, typer.Option("--body", help="The body file that was fitted, if it is not installed.")
]


def report(
    results: Results,
    body: FittedBody = None,
    max_shown: Annotated[
        int | None, typer.Option(min=1, help="Show at most so many people, not 500.")
    ] = None,
) -> None:
    """Write a run's report.html again, with every photo that it shows included in the page."""
    from smplifyx_cam.report import MAX_SHOWN, write_report
    from smplifyx_cam.report.results import read_fits

    path = write_report(results, read_fits(results, body), max_shown=max_shown or MAX_SHOWN, link_large=False)
    print(f"The report is {path}")
