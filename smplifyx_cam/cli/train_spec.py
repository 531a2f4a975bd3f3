"""The `train-spec` command."""

from pathlib import Path
from typing import Annotated

import typer

from smplifyx_cam.cli.options import BodyName, Device
from smplifyx_cam.errors import InputError

_REPORTS = 20


def train_spec(
    sets: Annotated[list[Path], typer.Argument(help="Results to learn from, such as those of `label-coco`.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The checkpoint. If it exists, training resumes from it.")
    ] = Path("spec.ckpt"),
    ratio: Annotated[
        list[float] | None, typer.Option(help="Each set's share of a batch, once a set. Default: its size.")
    ] = None,
    images: Annotated[
        list[Path] | None, typer.Option(help="Each set's pictures, once a set, if they have moved.")
    ] = None,
    kind: Annotated[
        str, typer.Option(help="spec, or with less of the camera: hmr-cfr, hmr-cf, hmr-c, spin.")
    ] = "spec",
    min_quality: Annotated[float, typer.Option(min=0, max=1, help="Leave out labels below this.")] = 0.5,
    steps: Annotated[int, typer.Option(min=1)] = 200_000,
    batch_size: Annotated[int, typer.Option(min=2)] = 64,
    learning_rate: Annotated[float, typer.Option(min=0)] = 5e-5,
    loss_weights: Annotated[
        tuple[float, float, float, float] | None,
        typer.Option(help="Of 3D joints, 2D keypoints, pose and shape. Default: 5 5 1 0.001."),
    ] = None,
    crop_px: Annotated[int, typer.Option(min=32, max=1024, help="The crops' side.")] = 224,
    backbone: Annotated[
        str, typer.Option(help="imagenet (a ResNet-50, downloaded), small (untrained) or a safetensors file.")
    ] = "imagenet",
    body: BodyName = None,
    workers: Annotated[int, typer.Option(min=0, help="Processes that cut crops.")] = 0,
    device: Device = "auto",
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train SPEC, an image regressor that is conditioned on the camera, on your labels."""
    from smplifyx_cam.devices import choose_device
    from smplifyx_cam.regressor.kinds import kind_named
    from smplifyx_cam.run.progress import progress_bar
    from smplifyx_cam.training.labelled_crops import read_sets
    from smplifyx_cam.training.loop import Schedule, train
    from smplifyx_cam.training.spec import MOST_GRADIENT, MOST_HEAD_RATE, SpecTask
    from smplifyx_cam.training.trunks import starting_trunk

    kind_named(kind)
    if out.suffix not in (".ckpt", ".pt", ".pth"):
        raise InputError(f"-o names the checkpoint file, such as {out.stem or 'spec'}.ckpt.")
    for option, values in (("--ratio", ratio), ("--images", images)):
        if values and len(values) != len(sets):
            raise InputError(f"Give {option} once for each of the {len(sets)} sets, or not at all.")
    chosen = choose_device(device)
    labelled, labels_body = read_sets(sets, images, crop_px, min_quality, body)
    trunk = starting_trunk(backbone, seed)
    task = SpecTask(
        labelled, ratio, labels_body, trunk, kind=kind, batch_size=batch_size, weights=loss_weights, seed=seed
    )
    for path, people, share in zip(sets, labelled, task.shares, strict=True):
        print(f"{path}: {len(people)} people, {share:.0%} of each batch")
    recent: list[float] = []
    with progress_bar("Training", steps) as advance:
        shown = 0

        def show(step: int, loss: float) -> None:
            nonlocal shown
            advance(step - shown)
            shown = step
            recent.append(loss)
            if step % -(-steps // _REPORTS) == 0:
                print(f"step {step}: loss {sum(recent) / len(recent):.4f}", flush=True)
                recent.clear()

        errors = train(
            task, Schedule(steps, learning_rate, MOST_HEAD_RATE, MOST_GRADIENT), out, chosen, workers, show
        )
    for name, error in errors.items():
        print(f"{name} against the held-out labels: {error:.1f} mm")
    print(f"It is for the {labels_body.name} body. Use it with `--init {out}`, or `models add {out}`.")
