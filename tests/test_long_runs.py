import errno
import subprocess
import time

import numpy as np
import pytest

from smplifyx_cam import Fits, load_fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.synthetic.protocol import draw_sample
from tests.commands import COMMAND, refused, run, write_json
from tests.people import everyday_poses
from tools.coco_files import coco_content

CHUNKS = 4


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    keypoints = draw_sample(open_body(), everyday_poses(), 768 * CHUNKS).keypoints
    keypoints[np.arange(len(keypoints)) % 4 > 0] = 0  # quick to fit, yet several chunks
    path = write_json(tmp_path_factory.mktemp("coco") / "a.json", coco_content(keypoints))
    return "label-coco", str(path), "--no-collisions"


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert run(*command, "-o", out, "--workers", 2).status == 0
    return load_fits(out)


def assert_same(out, expected):
    fits = load_fits(out)
    assert fits.keys() == expected.keys()
    for key, value in expected.arrays.items():
        np.testing.assert_array_equal(fits[key], value, key)
    assert not (out / "chunks").exists()


def wait_for_a_chunk(out, process):
    while not list(out.glob("chunks/chunk-*.npz")):
        assert process.poll() is None
        time.sleep(0.005)


def test_a_killed_run_resumes_to_the_same_labels_and_only_with_the_same_command(command, unbroken, tmp_path):
    out = tmp_path / "out"
    with subprocess.Popen([*COMMAND, *command, "-o", out, "--workers", "2"]) as process:
        wait_for_a_chunk(out, process)
        process.kill()
    assert refused(run(*command, "-o", out, "--vfov-deg", 50), "another value of camera")
    other = coco_content(draw_sample(open_body(), everyday_poses(), 3).keypoints)
    assert refused(
        run("label-coco", write_json(tmp_path / "b.json", other), command[2], "-o", out), "other inputs"
    )
    assert "Resuming" in run(*command, "-o", out, "--workers", 2).err
    assert_same(out, unbroken)


def test_a_full_disk_is_named_and_loses_no_finished_chunk(command, unbroken, tmp_path):
    save = Fits.save

    def full_at_the_last(fits, path):
        if path.name == "chunk-000003.npz":
            raise OSError(errno.ENOSPC, "No space left on device")
        save(fits, path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Fits, "save", full_at_the_last)
        assert refused(run(*command, "-o", tmp_path, "--workers", 2), "No space left")
    assert "Resuming" in run(*command, "-o", tmp_path, "--workers", 2).err
    assert_same(tmp_path, unbroken)


def test_shards_merge_to_the_same_labels_from_one_folder_or_several(command, unbroken, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    for shard, out in (("1/3", first), ("2/3", first), ("3/3", second)):
        assert run(*command, "-o", out, "--shard", shard, "--workers", 2).status == 0
    assert refused(run("merge", first), f"2 of {CHUNKS} chunks are not done")
    assert run("merge", first, second).status == 0
    assert_same(first, unbroken)


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_labels(command, unbroken, tmp_path):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **options) as cluster:
        out = tmp_path / "out"
        with subprocess.Popen(
            [*COMMAND, *command, "-o", out, "--scheduler", cluster.scheduler_address]
        ) as process:
            while not (
                busy := [worker for worker in cluster.scheduler.workers.values() if worker.processing]
            ):
                assert process.poll() is None
                time.sleep(0.01)
            cluster.sync(cluster.workers[busy[0].name].process.process.kill)
            assert process.wait() == 0
    assert_same(out, unbroken)
