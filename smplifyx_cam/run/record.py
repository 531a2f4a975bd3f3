"""What a run says about itself: run.json, the closing summary and the exit status."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from smplifyx_cam.fits import Fits

OPEN_BODY_NOTE = (
    "The body is the built-in open one. Its parameters are not SMPL's or SMPL-X's;"
    " install those with `smplifyx-cam models add`."
)
_FAILURES_SHOWN = 5


def tally(values: np.ndarray) -> dict[str, int]:
    return dict(Counter(values.ravel().tolist()).most_common())


@dataclass
class Record:
    command: str
    settings: dict[str, Any] = field(default_factory=dict)
    used: dict[str, Any] = field(default_factory=dict)
    """Which detector, and so on. The body and the cameras' sources are added from the fits."""
    counts: dict[str, Any] = field(default_factory=dict)
    timings_s: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failures: list[dict[str, str]] = field(default_factory=list)
    version: str = field(default_factory=lambda: version("smplifyx-cam"))
    files: list[str] = field(default_factory=list)
    """What the run wrote, relative to its folder. `--overwrite` removes these and nothing else."""

    def fail(self, source: str | Path, reason: object) -> None:
        self.failures.append({"input": str(source), "reason": str(reason)})

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.timings_s[step] = round(self.timings_s.get(step, 0) + time.perf_counter() - began, 3)

    def describe(self, fits: Fits) -> None:
        body = "open" if fits.body_model == "open" else f"{fits.body_model}-{fits.body_gender}"
        self.used |= {
            "body": body,
            "body_sha256": str(fits.body_sha256),
            "layout": str(fits.layout),
            "camera": tally(fits.camera_source[fits.ok]),
            "start": tally(fits.start_source[fits.ok]),
        }
        if body != "open" and (path := fits.body().path):
            self.used["body_file"] = str(path)  # for `export` and `report`, as it need not be installed
        self.counts |= {"people": len(fits), "fitted": int(fits.ok.sum()), "status": tally(fits.status)}
        if body == "open" and OPEN_BODY_NOTE not in self.notes:
            self.notes.append(OPEN_BODY_NOTE)

    def summary(self, out: Path) -> str:
        counts = self.counts
        pictures = f" in {counts['pictures']} pictures" if "pictures" in counts else ""
        lines = [f"Fitted {counts['fitted']} of {counts['people']} people{pictures}."]
        for part in ("body", "keypoints", "camera", "start", "prior", "device"):
            if used := self.used.get(part):
                text = (
                    ", ".join(f"{name} ({n})" for name, n in used.items()) if isinstance(used, dict) else used
                )
                lines.append(f"  {part + ':':<11}{text}")
        if unfitted := [f"{status} ({n})" for status, n in counts["status"].items() if status != "ok"]:
            lines.append(f"  {'no fit:':<11}{', '.join(unfitted)}")
        lines += [f"  {'failed:':<11}{f['input']}: {f['reason']}" for f in self.failures[:_FAILURES_SHOWN]]
        if (more := len(self.failures) - _FAILURES_SHOWN) > 0:
            lines.append(f"  {'':<11}and {more} more, listed in run.json")
        return "\n".join([*lines, *self.notes, f"Results: {out} (open {out / 'report.html'})"])
