"""`fit VIDEO`, on rendered rooms whose cameras and people are known."""

import json
import shutil
from functools import cache

import av
import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smplifyx_cam import GivenCamera, InputError, fit_video, load_fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.detect.follow import follow_people
from smplifyx_cam.detect.leads import Lead
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.io.video import Video
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.keypoints.video_files import open_video_keypoints
from smplifyx_cam.photos.settings import PhotoSettings
from smplifyx_cam.resources import ASSETS
from smplifyx_cam.synthetic.backdrops import draw_backdrop
from smplifyx_cam.video import people as video_people
from smplifyx_cam.video.cuts import shots_of
from tests.commands import refused, run, write_json
from tools.footage import write_clip, write_keypoints
from tools.motions import FLOOR_Y, FPS, filmed, hand_held, stroll

SIZE, TIME_S = (480, 270), np.arange(24) / FPS
STILL = hand_held(TIME_S, SIZE, 0)[0]
QUICK = ("--max-meshes", 1, "--no-collisions")


@cache
def place(seed):
    held = np.array([[0, 0, 0], [0, -1, -5.0]])
    return draw_backdrop(("room", "street")[seed % 2], held, FLOOR_Y, np.random.default_rng(seed))


def room(camera=STILL, seed=0):
    return cv2.merge([cv2.convertScaleAbs(np.nan_to_num(plane)) for plane in place(seed)(camera)])


def walker(camera=STILL, time_s=TIME_S):
    return filmed(stroll(time_s, 0.6).staged(open_body(), 1.0), 0.7, camera=camera)


def film(folder, pictures, keypoints, name="a.mp4"):
    write_clip(folder / name, pictures, FPS)
    write_keypoints(folder / "points", keypoints, SIZE)
    return folder / name, "--keypoints", folder / "points", "-o", folder / "out", *QUICK


@pytest.fixture(scope="module")
def two_shots(tmp_path_factory):
    """The person stands in the same place across the cut, and is missed in frames 5 to 7."""
    folder, keypoints = tmp_path_factory.mktemp("video"), walker()
    keypoints[5:8] = 0
    pictures = [room()] * 14 + [room(STILL.with_angles(-4, -3), 1)] * 10
    arguments = film(folder, pictures, keypoints, "my clip é.mp4")
    return folder, arguments, run("fit", *arguments)


def test_a_run_leaves_every_frame_and_its_files(two_shots):
    folder, _, result = two_shots
    fits, record = load_fits(folder / "out"), json.loads((folder / "out/run.json").read_text())
    assert result.status == 0 and fits.ok.all() and "relative" not in result.out
    assert_array_equal(fits.frame, np.arange(24))
    assert_allclose(fits.time_s, TIME_S, atol=1e-4)
    assert set(fits.image) == {"my clip é.mp4"} and fits.frame[fits.bridged].tolist() == [5, 6, 7]
    assert [record["counts"][key] for key in ("frames", "shots", "tracks", "bridged")] == [24, 2, 2, 3]
    written = {path.relative_to(folder / "out").as_posix() for path in (folder / "out").rglob("[!.]*.*")}
    assert (
        written == set(record["files"]) > {"overlay.mp4", "report.html", "pictures/my clip é.mp4.000000.jpg"}
    )


def test_a_cut_ends_the_tracks_and_starts_a_new_camera(two_shots):
    fits = load_fits(two_shots[0] / "out")
    assert fits.person_id.tolist() == fits.shot.tolist() == [0] * 14 + [1] * 10
    for shot, angles in enumerate([(8, 2), (-4, -3)]):
        camera = fits.camera[fits.shot == shot]
        assert not np.ptp(camera.K, axis=0).any() and not np.ptp(camera.R, axis=0).any()
        assert_allclose([camera.pitch_deg[0], camera.roll_deg[0]], angles, atol=2)


def test_the_overlay_has_a_body_where_the_person_is(two_shots):
    folder, arguments, _ = two_shots
    clips = [list(Video(path).frames()) for path in (folder / "out/overlay.mp4", arguments[0])]
    assert_allclose([frame.time_s for frame in clips[0]], TIME_S, atol=1e-4)
    changes = [np.abs(drawn.rgb.astype(int) - plain.rgb).max(-1) for drawn, plain in zip(*clips, strict=True)]
    chests = walker()[:, [5, 6, 11, 12], :2].mean(1).round().astype(int)
    at_chest = np.array([change[y, x] for change, (x, y) in zip(changes, chests, strict=True)])
    assert at_chest.min() > 12 and at_chest[5:8].max() < 0.7 * at_chest[:5].min()
    assert max(change[:, :100].mean() for change in changes) < 4


def test_earlier_results_stay_unless_overwritten(two_shots, tmp_path):
    folder, (video, *arguments), _ = two_shots
    out = shutil.copytree(folder / "out", tmp_path / "out")
    assert refused(run("fit", video, *arguments, "-o", out), "--overwrite")
    assert refused(run("fit", out / "overlay.mp4", *arguments[:2], "-o", out, "--overwrite"), "overlay")
    assert run("fit", video, *arguments, "-o", out, "--overwrite", "--no-overlay").status == 0
    assert not (out / "overlay.mp4").exists()


def test_the_result_can_be_exported_as_an_animation(two_shots, tmp_path):
    assert run("export", two_shots[0] / "out", "--format", "glb", "-o", tmp_path).status == 0
    assert all(b'"animations"' in path.read_bytes() for path in tmp_path.glob("*.glb")) and any(
        tmp_path.glob("*.glb")
    )


def test_a_hand_held_camera_has_one_lens_and_its_own_gravity_in_each_frame(tmp_path):
    truth = hand_held(TIME_S, SIZE, 1.5)
    result = run("fit", *film(tmp_path, [room(truth[n]) for n in range(24)], walker(truth)), "--no-overlay")
    fits = load_fits(tmp_path / "out")
    assert "relative to it" in result.out and fits.camera_moves.all() and np.isnan(fits.floor_y).all()
    assert not np.ptp(fits.K, axis=0).any()
    for name in ("pitch_deg", "roll_deg"):
        error = getattr(fits.camera, name) - getattr(truth, name)
        assert np.abs(error).max() < 2 and np.ptp(error) < 1.2 < 5 < np.ptp(getattr(truth, name))


def test_a_given_camera_is_kept(two_shots):
    given = GivenCamera(vfov_deg=50, pitch_deg=8, roll_deg=2)
    camera = fit_video(two_shots[1][0], keypoints=two_shots[1][2], camera=given, collisions=False).camera
    assert_allclose([camera.vfov_deg, camera.pitch_deg, camera.roll_deg], np.tile([[50], [8], [2]], 24))


def test_flashes_pans_and_dimming_are_no_cuts_but_black_bars_hide_none(tmp_path):
    wide = np.hstack([room(seed=seed) for seed in range(3)])
    pictures = [room()] * 6 + [np.full_like(room(), 250)] + [room()] * 6 + [room() // 2] * 6
    pictures += [wide[:, left : left + 480] // 2 for left in [*range(0, 900, 60), *[900] * 6]]
    barred = [np.pad(picture[:, 160:320], ((0, 0), (160, 160), (0, 0))) for picture in (room(), room(seed=1))]
    for name, frames, lengths in (("a", pictures, [40]), ("b", np.repeat(barred, 6, 0), [6, 6])):
        write_clip(tmp_path / f"{name}.mp4", frames, FPS)
        assert [len(list(shot)) for shot in shots_of(Video(tmp_path / f"{name}.mp4").frames())] == lengths


class Reader:
    """A detector that reads the frame's number from its grey level. Person 1 enters in frame 9."""

    name, layout = "reader", "coco17"

    def __init__(self, interrupt_at=None):
        self.interrupt_at, self.searched, self.looked_at = interrupt_at, [], set()
        self.truth = np.stack([walker(), walker() + np.array([120, 0, 0], np.float32)], 1)

    def _people(self, rgb):
        number = round(rgb.mean() / 8)
        self.looked_at.add(number)
        if number == self.interrupt_at:
            raise KeyboardInterrupt
        return self.truth[number, : 1 + (number >= 9)]

    def detect(self, rgb):
        self.searched.append(round(rgb.mean() / 8))
        return People.of(self._people(rgb), self.layout)

    def follow(self, rgb, leads):
        near = (p for p in self._people(rgb) if any(np.abs(p - lead.keypoints).mean() < 10 for lead in leads))
        return [Lead.around(person) for person in near]


@pytest.fixture
def numbered(tmp_path):
    write_clip(tmp_path / "a.mp4", [np.full((270, 480, 3), 8 * number, np.uint8) for number in range(24)], 10)
    return tmp_path / "a.mp4"


def test_people_are_searched_for_sparsely_and_nobodys_entrance_is_missed(numbered):
    reader = Reader()
    found = list(follow_people(reader, Video(numbered).frames(), 1.5))
    assert [(frame.number, len(people)) for frame, people in found] == [(n, 1 + (n >= 9)) for n in range(24)]
    assert reader.searched == [0, 15, 23]


def test_an_interrupted_run_resumes_and_keeps_the_earlier_results(numbered, monkeypatch):
    out = numbered.parent / "out"
    monkeypatch.setattr(video_people, "FRAMES_A_CHUNK", 5)

    def fit(reader, *more):
        monkeypatch.setattr(PhotoSettings, "load_detector", lambda _: reader)
        return run("fit", numbered, "-o", out, "--no-overlay", *QUICK, *more)

    assert fit(Reader()).status == 0
    before, whole = (out / "fits.npz").read_bytes(), load_fits(out)
    assert fit(Reader(interrupt_at=22), "--overwrite").status == 130
    assert (out / "fits.npz").read_bytes() == before
    assert refused(fit(Reader(), "--height", 1.8), "unfinished run")
    result = fit(reader := Reader())
    assert result.status == 0 and "Resuming" in result.err and min(reader.looked_at) == 20
    assert_allclose(load_fits(out).joints, whole.joints, atol=1e-4)
    assert not (out / "chunks").exists()


def test_the_built_in_detector_follows_a_real_person(tmp_path):
    photo = cv2.imread(str(ASSETS / "demo/astronaut.jpg"))[..., ::-1]
    photo = np.pad(cv2.resize(photo, (400, 400)), ((0, 0), (40, 40), (0, 0)), "edge")
    write_clip(
        tmp_path / "a.mp4", [np.ascontiguousarray(photo[:, 4 * n : 4 * n + 440]) for n in range(8)], FPS
    )
    fits = fit_video(tmp_path / "a.mp4", collisions=False)
    assert fits.ok.all() and fits.frame.tolist() == list(range(8)) and not fits.person_id.any()
    assert_allclose(np.polyfit(fits.frame, fits.camera.project(fits.keypoints3d)[:, 0, 0], 1)[0], -4, atol=1)


def test_a_clip_that_is_cut_short_gives_what_it_has(tmp_path):
    noise = np.random.default_rng(0).integers(12, size=(24, 270, 480, 3), dtype=np.uint8)
    video, *arguments = film(tmp_path, [cv2.add(room(), grain) for grain in noise], walker())
    with av.open(video) as source, av.open(tmp_path / "b.mkv", "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = stream
            copy.mux(packet)
    (tmp_path / "b.mkv").write_bytes((tmp_path / "b.mkv").read_bytes()[: video.stat().st_size // 4])
    result, fits = run("fit", tmp_path / "b.mkv", *arguments), load_fits(tmp_path / "out")
    assert result.status == 3 and "cut short" in result.out and 0 < fits.ok.sum() < 24
    assert len(list(Video(tmp_path / "out/overlay.mp4").frames())) == len(fits)


def test_a_clip_without_people_says_so(tmp_path):
    result = run("fit", *film(tmp_path, [room()] * 3, np.zeros((3, 0, 17, 3))))
    assert (
        result.status == 1 and "No people were found" in result.out and not len(load_fits(tmp_path / "out"))
    )


def test_a_damaged_keypoint_file_costs_only_its_frame(tmp_path):
    arguments = film(tmp_path, [room()] * 6, walker()[:6])
    (tmp_path / "points/000002.json").write_text("{")
    result = run("fit", *arguments)
    assert result.status == 3 and "frame 2" in result.out
    assert load_fits(tmp_path / "out").bridged.tolist() == [False, False, True, False, False, False]


def test_mistakes_are_refused_and_leave_nothing_in_the_way(tmp_path):
    video, *arguments = film(tmp_path, [room()] * 4, walker()[:12])
    (tmp_path / "text.mp4").write_text("no")
    for more, cause in (
        ([video], "another video's"),
        ([video, video], "fit-views"),
        ([tmp_path / "gone.mp4"], "does not exist"),
        ([tmp_path / "text.mp4"], "not a video"),
        ([video, "--shard", "1/2"], "--shard"),
        ([video, "--no-refine"], "--no-refine"),
        ([video, "--detector", "builtin"], "not both"),
        ([video, "--config", "paper"], "video.yaml"),
    ):
        assert refused(run("fit", *more, *arguments), cause), cause
    assert not list(tmp_path.glob("out/[!.]*"))


def test_a_live_photos_clip_does_not_change_a_folders_fit(tmp_path):
    write_picture(tmp_path / "photos/000000.jpg", room())
    write_clip(tmp_path / "photos/000000.mov", [room()] * 2, FPS)
    write_keypoints(tmp_path / "points", walker()[:1], SIZE)
    result = run(
        "fit", tmp_path / "photos", "--keypoints", tmp_path / "points", "-o", tmp_path / "out", *QUICK
    )
    assert result.status == 0 and load_fits(tmp_path / "out").image.tolist() == ["000000.jpg"]


def instances(keypoints):
    return [{"keypoints": keypoints[:, :2].tolist(), "keypoint_scores": keypoints[:, 2].tolist()}]


@pytest.mark.parametrize("form", ["inferencer", "demo", "openpose", "ffmpeg"])
def test_each_tools_frame_numbers_are_counted_from_zero(tmp_path, form):
    keypoints = walker()[:3]
    frames = [{"frame_id": n + (form == "demo"), "instances": instances(k)} for n, k in enumerate(keypoints)]
    if form in ("inferencer", "demo"):
        write_json(tmp_path / "a.json", frames if form == "inferencer" else {"instance_info": frames})
    for n, points in enumerate(keypoints):
        if form == "openpose":
            content = {"people": [{"pose_keypoints_2d": points.ravel().tolist()}]}
            write_json(tmp_path / f"a_{n:012d}_keypoints.json", content)
            write_json(tmp_path / f"b_{n:012d}_keypoints.json", {"people": []})
        if form == "ffmpeg":
            write_json(tmp_path / f"frame{n + 1:04d}.json", instances(points))
    files = open_video_keypoints(tmp_path, "coco17", "a.mp4")
    assert_allclose([files.people(n, SIZE).keypoints[0] for n in sorted(files.numbers)], keypoints)
    assert files.numbers == {0, 1, 2}


def test_a_frame_that_is_listed_twice_is_refused(tmp_path):
    path = write_json(tmp_path / "a.json", [{"frame_id": 3, "instances": []}] * 2)
    with pytest.raises(InputError, match="frame_id 3 appears 2 times"):
        open_video_keypoints(path, None, "a.mp4")
