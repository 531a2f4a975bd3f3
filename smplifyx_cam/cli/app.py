"""The list of commands, and the one place where errors become a line and an exit status."""

import sys

import typer

from smplifyx_cam.cli.calibrate import calibrate
from smplifyx_cam.cli.camera import camera
from smplifyx_cam.cli.detect import detect
from smplifyx_cam.cli.evaluate import evaluate
from smplifyx_cam.cli.export import export
from smplifyx_cam.cli.fit import fit
from smplifyx_cam.cli.fit_mtp import fit_mtp, show_pose
from smplifyx_cam.cli.fit_views import fit_views
from smplifyx_cam.cli.jobs import merge
from smplifyx_cam.cli.label_coco import eft_init, label_coco
from smplifyx_cam.cli.models import models
from smplifyx_cam.cli.options import EXIT_REFUSED
from smplifyx_cam.cli.report import report
from smplifyx_cam.cli.train_camcalib import train_camcalib
from smplifyx_cam.cli.train_spec import train_spec
from smplifyx_cam.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _describe() -> None:
    """Fit SMPL-family bodies to photos, upright in the world, under the photo's own camera."""


app.command()(fit)
app.command()(fit_mtp)
app.command()(show_pose)
app.command()(fit_views)
app.command()(label_coco)
app.command()(eft_init)
app.command()(merge)
app.command()(evaluate)
app.command()(export)
app.command()(report)
app.command()(detect)
app.command()(camera)
app.command()(calibrate)
app.command()(train_camcalib)
app.command()(train_spec)
app.add_typer(models, name="models")


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_REFUSED)
    except MemoryError:
        print("error: Out of memory. Split the input, or give fewer --workers.", file=sys.stderr)
        sys.exit(EXIT_REFUSED)
