"""`smplifyx-cam detect`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def detect(
    photos: Annotated[list[Path], typer.Argument(help="Photos, or folders of them.")],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Folder for the files. By default INPUT_keypoints, here."),
    ] = None,
    detector: Annotated[
        str | None, typer.Option(help="A name from `models list`, or mmpose:CONFIG,CHECKPOINT.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier keypoint files.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Skip photos that have a file already.")] = False,
) -> None:
    """Find people and their 2D keypoints, and write a file for each photo that `fit --keypoints` reads."""
    from rich.console import Console
    from rich.progress import track

    from smplifyx_cam.cli.options import EXIT_NONE, EXIT_SOME
    from smplifyx_cam.detect import for_photos, load_detector
    from smplifyx_cam.devices import choose_device
    from smplifyx_cam.errors import InputError
    from smplifyx_cam.io.images import read_photo
    from smplifyx_cam.io.inputs import find_photos
    from smplifyx_cam.keypoints.photo_files import keypoint_file_for, write_photo_file

    if overwrite and resume:
        raise InputError("Give --overwrite or --resume, not both.")
    root, names = find_photos(photos)
    out = out or Path(f"{root.name}_keypoints")
    done = set() if overwrite else {name for name in names if keypoint_file_for(out, name).exists()}
    if done and not resume:
        raise InputError(
            f"{out} has keypoints for {len(done)} of these photos; give --resume, --overwrite or another -o."
        )
    model = load_detector(for_photos(detector), choose_device(device))
    out.mkdir(parents=True, exist_ok=True)

    console, people, failed = Console(stderr=True), 0, 0
    pending = [name for name in names if name not in done]
    for name in track(pending, "Detecting", console=console, transient=True, disable=not console.is_terminal):
        try:
            photo = read_photo(root / name)
        except InputError as error:
            print(f"failed: {error}", file=sys.stderr)
            failed += 1
            continue
        found = model.detect(photo.rgb)
        write_photo_file(keypoint_file_for(out, name), found, photo.size, model.name)
        people += len(found)

    counts = {"photos": len(pending) - failed, "people": people, "failed": failed, "done before": len(done)}
    print(f"Keypoints ({model.name}, {model.layout}) are in {out}")
    print(", ".join(f"{what}: {count}" for what, count in counts.items()))
    if failed:
        raise typer.Exit(EXIT_NONE if failed == len(names) else EXIT_SOME)
