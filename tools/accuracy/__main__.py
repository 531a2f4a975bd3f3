import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from tools.accuracy import keypoints, labels, pixels, scene

OWN = {part.__name__.rpartition(".")[2]: part.measure for part in (keypoints, labels, scene, pixels)}
# Benchmarks that measure a feature's accuracy and its speed in one run.
OTHERS = ("camera", "wholebody", "mtp", "views", "video")


def main(data: Path, parts: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """PARTS are any of keypoints, labels, scene, pixels, camera, wholebody, mtp, views and video."""
    for part in parts or (*OWN, *OTHERS):
        print(f"\n== {part}", flush=True)
        if part in OWN:
            OWN[part](data)
        else:
            subprocess.run([sys.executable, "-m", f"tools.benchmark_{part}", data], check=True)


typer.run(main)
