"""The `train-camcalib` command."""

from pathlib import Path
from typing import Annotated

import typer

from smplifyx_cam.cli.options import Device


def train_camcalib(
    panoramas: Annotated[list[Path], typer.Argument(help="Level 2:1 panoramas, or folders of them.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The checkpoint. If it exists, training resumes from it.")
    ] = Path("camcalib.ckpt"),
    steps: Annotated[int, typer.Option(min=1)] = 100_000,
    batch_size: Annotated[int, typer.Option(min=2)] = 16,
    learning_rate: Annotated[float, typer.Option(min=0)] = 1e-3,
    short_side: Annotated[int, typer.Option(min=32, help="Of the crops, in pixels.")] = 600,
    loss: Annotated[str, typer.Option(help="biased-l2, l2 or kl.")] = "biased-l2",
    frozen_stages: Annotated[int, typer.Option(min=0, max=4, help="Early stages left as they are.")] = 0,
    backbone: Annotated[
        Path | None, typer.Option(help="A ResNet to start from, as safetensors. Default: ImageNet's.")
    ] = None,
    workers: Annotated[int, typer.Option(min=0, help="Processes that cut crops.")] = 0,
    device: Device = "auto",
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train the CamCalib camera network on crops of panoramas."""
    from rich.progress import Progress

    from smplifyx_cam.devices import choose_device
    from smplifyx_cam.io.inputs import find_photos
    from smplifyx_cam.networks.camcalib import ANGLES
    from smplifyx_cam.training.camcalib import CamCalibTask
    from smplifyx_cam.training.loop import Schedule, train
    from smplifyx_cam.training.trunks import starting_trunk

    root, names = find_photos(panoramas)
    task = CamCalibTask(
        [root / name for name in names],
        starting_trunk(str(backbone or "imagenet")),
        loss=loss,
        short_side=short_side,
        batch_size=batch_size,
        frozen_stages=frozen_stages,
        seed=seed,
    )
    with Progress(transient=True) as progress:
        bar = progress.add_task("training", total=steps)

        def show(step: int, value: float) -> None:
            progress.update(bar, completed=step, description=f"loss {value:.4f}")

        result = train(task, Schedule(steps, learning_rate), out, choose_device(device), workers, show)
    print("Mean error in degrees on held-out scenes (and that of the best constant):")
    for angle, error, constant in zip(ANGLES, result["error_deg"], result["constant_error_deg"], strict=True):
        print(f"  {angle:5} {error:5.2f} ({constant:.2f})")
    print(f"Use it with: smplifyx-cam models add {out}")
