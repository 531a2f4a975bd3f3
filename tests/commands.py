"""Run the command line as a user does, and make the files that it reads."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest

from smplifyx_cam.cli.app import main

COMMAND = [sys.executable, "-c", "from smplifyx_cam.cli.app import main; main()"]


def run(*arguments):
    """In this process, which saves importing torch again."""
    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "argv", ["smplifyx-cam", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
    return SimpleNamespace(status=stop.value.code or 0, out=out.getvalue(), err=err.getvalue())


def refused(result, cause):
    lines = [line for line in result.err.splitlines() if line.startswith("error: ")]
    return (
        result.status == 2 and len(lines) == 1 and cause in lines[0] and result.err.endswith(lines[0] + "\n")
    )


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path
