"""What a command costs, from a cold process. Needs Linux."""

import resource
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_gb: float
    """Over the command and its workers, with shared pages counted once; sampled four times a second."""


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost_of(*arguments: object, cwd: Path | None = None) -> Cost:
    command = [Path(sys.executable).with_name("smplifyx-cam"), *map(str, arguments)]
    began, cpu_s, peak_bytes = time.perf_counter(), _children_cpu_s(), 0
    process = subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.25)
        # Sampled, since the kernel's own peak starts at that of the process which launched the command.
        with suppress(psutil.Error):
            family = [own := psutil.Process(process.pid), *own.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_full_info().pss for member in family))
    if process.returncode not in (0, 3):
        raise RuntimeError(f"{arguments} ended with {process.returncode}")
    return Cost(time.perf_counter() - began, _children_cpu_s() - cpu_s, peak_bytes / 1e9)
