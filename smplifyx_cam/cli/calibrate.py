"""`smplifyx-cam calibrate`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from smplifyx_cam.cli.options import EXIT_SOME
from smplifyx_cam.errors import InputError

if TYPE_CHECKING:
    from smplifyx_cam.calibrate.boards import Board

_MAX_VIEWS = 40


def calibrate(
    inputs: Annotated[
        list[Path] | None, typer.Argument(help="Photos of the board, folders of them, or videos.")
    ] = None,
    board: Annotated[
        str, typer.Option(help="Inner corners of a chessboard, or squares of a ChArUco.")
    ] = "9x6",
    square_mm: Annotated[float, typer.Option(help="Side of a square.")] = 25,
    charuco: Annotated[str | None, typer.Option(help="A ChArUco board's dictionary, such as 4x4_50.")] = None,
    marker_mm: Annotated[
        float | None, typer.Option(help="Side of a marker. Default: 3/4 of a square.")
    ] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="The calibration to write.")] = Path("grid.npz"),
    print_board: Annotated[Path | None, typer.Option(help="Write the board as a PDF or PNG instead.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")] = False,
) -> None:
    """Calibrate a lens from pictures of a chessboard or ChArUco board, for `--calib`."""
    from smplifyx_cam.calibrate.boards import describe_board
    from smplifyx_cam.calibrate.outputs import write_board

    pattern = describe_board(board, square_mm, charuco, marker_mm)
    if bool(inputs) == bool(print_board):
        raise InputError("Give photos or a video of the board, or else --print-board FILE to make one.")
    if out.suffix.lower() != ".npz":
        raise InputError(f"{out}: the calibration is written as .npz.")
    coverage = out.with_name(f"{out.stem}_coverage.png")
    for path in [print_board] if print_board else [out, coverage]:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; give --overwrite or another name.")
    if print_board:
        width_mm, height_mm = write_board(print_board, pattern)
        print(f"A {pattern} is in {print_board}. Print it at 100% ({width_mm:.0f} x {height_mm:.0f} mm).")
    else:
        _calibrate(inputs or [], pattern, out, coverage)


def _calibrate(inputs: list[Path], board: "Board", out: Path, coverage: Path) -> None:
    from smplifyx_cam.calibrate.outputs import draw_coverage, write_calibration
    from smplifyx_cam.calibrate.solve import fit_lens
    from smplifyx_cam.calibrate.views import gather_views, most_varied
    from smplifyx_cam.io.images import write_picture

    views = gather_views(inputs, board, exclude=coverage)
    for name, cause in views.failed.items():
        print(f"failed: {name}: {cause}", file=sys.stderr)
    searched = len(views.corners) + len(views.without_board)
    if not views.corners:
        raise InputError(
            f"No {board} in any of {searched} pictures. --board counts a chessboard's inner corners (one less"
            " than its squares each way), and a ChArUco board's squares."
        )
    lens = fit_lens(most_varied(views, _MAX_VIEWS), views.size)
    picture, share = draw_coverage(lens, views)
    write_calibration(out, lens, views)
    write_picture(coverage, picture)

    print(
        f"Found the board in {len(views.corners)} of {searched} pictures, and used {len(lens.view_rms_px)}."
    )
    if lens.outliers:
        print(f"Dropped for their large errors: {', '.join(lens.outliers)}")
    print(
        f"{views.size[0]}x{views.size[1]} px, RMS {lens.rms_px:.2f} px; the board covered {share:.0%} of the image."
    )
    values = lens.K[[0, 1, 0, 1], [0, 1, 2, 2]]
    for name, value, sigma in zip(("fx", "fy", "cx", "cy"), values, lens.sigma_px, strict=True):
        print(f"  {name} {value:8.1f} +- {sigma:.1f} px")
    print("  k1 k2 p1 p2 k3: " + " ".join(f"{value:.4f}" for value in lens.dist))
    print(f"The calibration is in {out}, and its coverage in {coverage}")
    if views.failed:
        raise typer.Exit(EXIT_SOME)
