"""Render a set of pictures with exact truth, in the manner of SPEC-SYN: OUT/images/ and OUT/fits.npz."""

import argparse
import time
from pathlib import Path

import numpy as np

from smplifyx_cam.fits import FILE_NAME, Fits
from smplifyx_cam.io.images import read_photo, write_picture
from smplifyx_cam.io.inputs import find_photos
from smplifyx_cam.model_store import load_body
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.scenes import draw_camera, draw_scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank", type=Path, help="pose_bank.npz")
    parser.add_argument("out", type=Path)
    parser.add_argument("--pictures", type=int, default=100)
    parser.add_argument("--size", type=int, nargs=2, default=(960, 540), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--panoramas", type=Path, help="a folder of them; without it, rooms and streets")
    parser.add_argument("--body", default="open")
    parser.add_argument("--layout", default="coco17")
    parser.add_argument("--training", action="store_true", help="draw on all but the test subjects")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} is not empty")

    body, bank = load_body(args.body), PoseBank.read(args.bank, test_subjects=not args.training)
    root, panoramas = find_photos([args.panoramas]) if args.panoramas else (Path(), [])
    started, truths = time.process_time(), []
    # Pictures that share a backdrop come together, so that each panorama is read once.
    groups = np.array_split(np.arange(args.pictures), len(panoramas) or 2)
    for source, numbers in zip(panoramas or ("room", "street"), groups, strict=True):
        backdrop = read_photo(root / source).rgb if panoramas and len(numbers) else source
        for number in numbers.tolist():
            random, name = np.random.default_rng([args.seed, number]), f"{number:06}.jpg"
            camera = draw_camera(random, args.size)
            scene = draw_scene(body, bank, camera, random, backdrop=backdrop, layout=args.layout)
            rgb, truth = scene.photograph(camera)
            write_picture(args.out / "images" / name, rgb)
            truths.append(truth.with_arrays(image=np.full(len(truth), name)))
    truth = Fits.concatenate(truths).with_arrays(input_root=str((args.out / "images").resolve()))
    truth.save(args.out / FILE_NAME)
    each_ms = 1000 * (time.process_time() - started) / args.pictures
    print(
        f"{len(truth)} people in {args.pictures} pictures are in {args.out} ({each_ms:.0f} ms of CPU a picture)"
    )


if __name__ == "__main__":
    main()
