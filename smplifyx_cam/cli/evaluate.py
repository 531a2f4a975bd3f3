"""`smplifyx-cam evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from smplifyx_cam.cli import options


def evaluate(
    results: Annotated[Path, typer.Argument(help="An output folder, or its fits.npz.")],
    truth: Annotated[Path, typer.Argument(help="Our own truth file, or annotations in SPEC's layout.")],
    cameras: Annotated[
        Path | None,
        typer.Option(help="Estimated cameras to turn level fits by, for the paper's second variant."),
    ] = None,
    body: options.BodyName = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score fits as the SPEC paper does: W-MPJPE, W-PVE, MPJPE, PVE, PA-MPJPE and the camera's errors."""
    from smplifyx_cam.evaluation import scores
    from smplifyx_cam.fits import load_fits

    scored = scores.evaluate(load_fits(results), truth, cameras, body)
    print(json.dumps(scored.summary(), indent=2) if as_json else scored)
