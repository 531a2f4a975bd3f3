"""Time and memory of reading a COCO file, grown by repetition to the given numbers of annotations.

python -m tools.benchmark_coco_reader ANNOTATIONS.json 150000 1500000
"""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path

from smplifyx_cam.keypoints.coco import read_coco
from tools.coco_files import write_repeated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("counts", type=int, nargs="+")
    options = parser.parse_args()
    source = json.loads(options.annotations.read_bytes())
    for count in sorted(options.counts):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "annotations.json"
            write_repeated(source, -(-count // len(source["annotations"])), path)
            start = time.process_time()
            rows = len(read_coco(path))
            seconds = time.process_time() - start
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            print(
                f"{rows} annotations, {path.stat().st_size >> 20} MB: {seconds:.1f} CPU s, peak {peak_mb} MB"
            )


if __name__ == "__main__":
    main()
