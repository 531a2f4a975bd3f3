import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps

from smplifyx_cam.errors import InputError
from smplifyx_cam.keypoints import People, open_keypoints
from smplifyx_cam.keypoints.checks import as_keypoints, moved_to_image
from smplifyx_cam.keypoints.coco import read_coco
from smplifyx_cam.keypoints.naming import guess_layout, standard_name
from smplifyx_cam.keypoints.photo_files import write_photo_file
from smplifyx_cam.layouts import COCO17, LAYOUTS, take_points

SIZE = (640, 480)
MIDLINE = {"nose": 60, "head_top": 30, "upper_neck": 85, "neck": 105, "spine": 160, "mid_hip": 220}
SIDES = {
    "eye": (7, 52), "ear": (18, 56), "shoulder": (38, 105), "elbow": (55, 165), "wrist": (60, 220),
    "hip": (24, 220), "knee": (28, 310), "ankle": (30, 400), "heel": (28, 415), "big_toe": (38, 430),
    "small_toe": (50, 426),
}  # fmt: skip
STANDING = {name: (300, y) for name, y in MIDLINE.items()} | {
    f"{side}_{name}": (300 + sign * x, y)
    for name, (x, y) in SIDES.items()
    for side, sign in (("left", 1), ("right", -1))
}
H36M = (
    *(
        "mid_hip",
        "right_hip",
        "right_knee",
        "right_ankle",
        "left_hip",
        "left_knee",
        "left_ankle",
        "spine",
        "neck",
    ),
    *(
        "nose",
        "head_top",
        "left_shoulder",
        "left_elbow",
        "left_wrist",
        "right_shoulder",
        "right_elbow",
        "right_wrist",
    ),
)


def person(names=COCO17, confidence=0.75):
    names = LAYOUTS.get(names, names)
    return np.array([(*STANDING[n], confidence) if n in STANDING else (0, 0, 0) for n in names], np.float32)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def openpose(*people, **parts):
    return {"version": 1.3, "people": [{"pose_keypoints_2d": p.ravel().tolist(), **parts} for p in people]}


def mmpose(points, **more):
    return {"keypoints": points[:, :2].tolist(), "keypoint_scores": points[:, 2].tolist(), **more}


def record(id_, image_id, points, **more):
    return {"id": id_, "image_id": image_id, "category_id": 1, "keypoints": points.ravel().tolist(), **more}


def coco(*records, names=COCO17):
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in (1, 2, 3)]
    categories = [{"id": 1, "name": "person", "keypoints": names}, {"id": 2, "name": "bicycle"}]
    return {"images": images, "annotations": records, "categories": categories}


def read_one(path, layout=None, photo="a.jpg", size=SIZE):
    return open_keypoints(path, layout, [photo]).people(photo, size)


@pytest.mark.parametrize("layout", ["body25", "body25b", "openpose18"])
def test_openpose_layouts_are_told_apart_by_the_skeleton(tmp_path, layout):
    people = read_one(
        save(tmp_path / "a_keypoints.json", openpose(person(layout), face_keypoints_2d=[])).parent
    )
    assert people.layout == layout
    assert_array_equal(people.keypoints, [person(layout)])
    assert_array_equal(people.boxes[0, [0, 2]], [240, 120])


@pytest.mark.parametrize("layout", [None, "body25", "body25_hands_face"])
def test_openpose_hands_and_face_are_kept(tmp_path, layout):
    hand, face = (np.column_stack([np.arange(n) + 9, np.full(n, n), np.ones(n)]) for n in (21, 70))
    parts = {"hand_right_keypoints_2d": hand.ravel().tolist(), "face_keypoints_2d": face.ravel().tolist()}
    save(tmp_path / "a_keypoints.json", openpose(person("body25"), hand_left_keypoints_2d=[], **parts))
    save(tmp_path / "b_keypoints.json", openpose(person("body25")))
    source = open_keypoints(tmp_path, layout, ["a.jpg", "b.jpg"])
    points = dict(
        zip(LAYOUTS[source.layout], source.people("a.jpg", SIZE).keypoints[0].tolist(), strict=True)
    )
    assert points["right_index1"] == [14, 21, 1] and points["left_index1"] == [0, 0, 0]
    assert points["face30"] == [39, 70, 1] and points["left_knee"] == [328, 310, 0.75]
    assert source.people("b.jpg", SIZE).keypoints.shape == (1, 137, 3)


def test_mmpose_boxes_and_scores_become_ours(tmp_path):
    instances = [mmpose(person(confidence=c), bbox=[[200, 20, 400, 440]], bbox_score=0.9) for c in (1.1, 6)]
    instances[1]["keypoint_scores"][:2] = [3, -1]
    people = read_one(save(tmp_path / "a.json", instances))
    assert_array_equal(people.boxes, [[200, 20, 200, 420]] * 2)
    assert_array_equal(people.keypoints[:, :3, 2], [[1, 1, 1], [0.5, 0, 1]])


@pytest.mark.parametrize(("score", "count"), [(0.1, 0), (0.8, 1)])
def test_mmposes_stand_in_for_nobody_is_not_a_person(tmp_path, score, count):
    instance = mmpose(person(confidence=score), bbox=[[0, 0, 640, 480]], bbox_score=1.0)
    assert len(read_one(save(tmp_path / "a.json", [instance]))) == count


def test_a_files_own_names_settle_its_order(tmp_path):
    meta = {"keypoint_id2name": dict(enumerate(H36M))}
    path = save(tmp_path / "results_a.json", {"meta_info": meta, "instance_info": [mmpose(person(H36M))]})
    people = read_one(tmp_path)
    assert_array_equal(people.keypoints[0], take_points(person(H36M), H36M, LAYOUTS[people.layout]))
    assert (people.keypoints[0, :, 2] > 0).sum() == 16
    with pytest.raises(InputError, match="named right_hip"):
        read_one(path, "coco17")


def test_one_odd_name_does_not_lose_its_point(tmp_path):
    content = coco(record(1, 1, person(confidence=2)), names=["Nase", *COCO17[1:]])
    assert_array_equal(read_coco(save(tmp_path / "a.json", content)).keypoints, [person(confidence=1)])


def test_names_are_understood_in_other_spellings():
    theirs = [
        "LShoulder",
        "Right Big Toe",
        "knee_l",
        "left_forefinger2",
        "right_ring_finger4",
        "face-7",
        "tail",
    ]
    ours = ["left_shoulder", "right_big_toe", "left_knee", "left_index2", "right_ring4", "face7", "tail"]
    assert list(map(standard_name, theirs)) == ours


def test_a_guess_that_makes_no_skeleton_is_refused_but_the_users_word_stands(tmp_path):
    path = save(tmp_path / "a.json", [mmpose(person(H36M))])
    with pytest.raises(InputError, match="no plausible skeleton as coco17"):
        read_one(path)
    assert read_one(path, "coco17").layout == "coco17"


def test_real_people_are_rarely_refused_even_alone(real_data):
    keypoints = read_coco(real_data / "coco/annotations/person_keypoints_no_images.json").keypoints[::4]
    refused = 0
    for one in keypoints:
        try:
            guess_layout(one[None])
        except InputError:
            refused += 1
    assert refused < 0.01 * len(keypoints)


def test_our_own_files_read_back_exactly(tmp_path):
    rng = np.random.default_rng(0)
    people = People.of(
        rng.random((3, 33, 3)) * (640, 480, 1), "blazepose33", rng.random((3, 4)), [5, 2**60, 1]
    )
    write_photo_file(tmp_path / "a.jpg.json", people, SIZE, "test")
    back = read_one(tmp_path)
    for field in ("keypoints", "layout", "boxes", "ids"):
        assert_array_equal(getattr(back, field), getattr(people, field), strict=True)


def test_a_missing_or_broken_file_costs_only_its_photo(tmp_path):
    for name, layout in (("a", "body25"), ("b", "body25"), ("odd", "openpose18")):
        save(tmp_path / f"{name}_keypoints.json", openpose(person(layout)))
    save(tmp_path / "nobody_keypoints.json", openpose())
    save(tmp_path / "video.json", [{"frame_id": 0, "instances": []}])
    (tmp_path / "cut_keypoints.json").write_text('{"people": [{"pose')
    (tmp_path / "deep.json").write_text("[" * 100_000)
    causes = {
        "cut": "Not valid",
        "odd": "other points",
        "gone": "no keypoints",
        "video": "video",
        "deep": "nested",
    }
    source = open_keypoints(tmp_path, None, [f"{name}.jpg" for name in ("a", "b", "nobody", *causes)])
    assert_array_equal(source.people("a.jpg", SIZE).keypoints, [person("body25")])
    assert source.people("nobody.jpg", SIZE).keypoints.shape == (0, 25, 3)
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            source.people(f"{name}.jpg", SIZE)


def test_photos_with_equal_stems_never_get_each_others_keypoints(tmp_path):
    for shift, name in enumerate(["x/a.json", "y/a.json", "b.json", "c.json", "x/deeper/d.json"]):
        save(tmp_path / name, [mmpose(person() + np.array([shift, 0, 0]))])
    photos = ["x/a.jpg", "y/a.jpg", "z/a.jpg", "b.jpg", "b.png", "x/c.jpg", "d.jpg"]
    source = open_keypoints(tmp_path, None, photos)
    noses = [
        source.people(photo, SIZE).keypoints[0, 0, 0] for photo in ("x/a.jpg", "y/a.jpg", "x/c.jpg", "d.jpg")
    ]
    assert noses == [300, 301, 303, 304]
    for photo, cause in (("z/a.jpg", "no keypoints"), ("b.png", "could be for b.jpg or b.png")):
        with pytest.raises(InputError, match=cause):
            source.people(photo, SIZE)


@pytest.mark.parametrize("is_coco", [False, True])
def test_bom_crlf_nulls_and_nans_change_nothing_else(tmp_path, is_coco):
    points = person(confidence=2 if is_coco else 1).astype(int).astype(object)
    points[3, 0], points[4, 1] = None, float("nan")
    content = coco(record(7.0, 1, points, bbox=None, iscrowd=0.0)) if is_coco else [mmpose(points, bbox=None)]
    (tmp_path / "1.json").write_bytes(json.dumps(content, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    expected = person(confidence=1)
    expected[3:5] = 0
    assert_array_equal(read_one(tmp_path / "1.json", photo="1.jpg").keypoints, [expected])


def test_coco_annotations_become_flat_arrays(tmp_path):
    points = person(confidence=2)
    points[0], points[1, 2] = 0, 1
    content = coco(
        record(2**53 + 1, 3, points, bbox=[1, 2, 3, 4], area=9, segmentation=[[1, 2]]),
        record(11, 1, points * 0, iscrowd=1, segmentation={"counts": [1], "size": [2, 2]}),
        {"id": 12, "image_id": 1, "category_id": 2},
        record(13, 3, points[:5]),
        {"id": 14, "image_id": 1, "keypoints": "none"},
        record(15, 3, points),
    )
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(content).encode()))
    read = read_coco(tmp_path / "a.json.gz")
    assert read.ids.tolist() == [2**53 + 1, 11, 13, 14, 15]
    assert (
        read.file_names.tolist()
        == [f"{n}.jpg" for n in read.image_ids]
        == ["3.jpg", "1.jpg", "3.jpg", "1.jpg", "3.jpg"]
    )
    assert (read.image_sizes == SIZE).all() and read.iscrowd.tolist() == [0, 1, 0, 0, 0]
    assert_array_equal(read.keypoints[0], points / (1, 1, 2))
    assert_array_equal(read.boxes[[0, 4]], [[1, 2, 3, 4], [240, 52, 120, 348]])
    assert list(read.problems) == [2, 3] and "Annotation 13" in read.problems[2]


def test_coco_reader_agrees_with_plain_json_on_real_annotations(real_data):
    path = real_data / "coco/annotations/person_keypoints_with_images.json"
    records, read = json.loads(path.read_text())["annotations"], read_coco(path)
    assert_array_equal(read.keypoints, np.reshape([r["keypoints"] for r in records], (-1, 17, 3)) / (1, 1, 2))
    for key, column in {
        "id": read.ids,
        "image_id": read.image_ids,
        "bbox": read.boxes,
        "area": read.areas,
    }.items():
        assert_allclose(column, [r[key] for r in records], rtol=1e-7)


def test_coco_gives_each_photo_its_people_without_crowds(tmp_path):
    points = person(confidence=2)
    content = coco(
        record(8, 2, points), record(9, 1, points), record(7, 2, points), record(6, 2, points, iscrowd=1)
    )
    source = open_keypoints(save(tmp_path / "a.json", content), None, ["val/2.jpg", "val/3.jpg", "4.jpg"])
    assert source.people("val/2.jpg", SIZE).ids.tolist() == [8, 7]
    assert len(source.people("val/3.jpg", SIZE)) == 0
    with pytest.raises(InputError, match="no keypoints for 4"):
        source.people("4.jpg", SIZE)


def test_wholebody_parts_are_joined(tmp_path):
    parts = {"foot_kpts": [5, 6, 2] * 6, "face_kpts": [7, 8, 1] * 68, "face_valid": True}
    parts |= {"lefthand_kpts": [9, 9, 1] * 21, "lefthand_valid": False, "righthand_kpts": [3, 4, 0.25] * 21}
    read = read_coco(save(tmp_path / "a.json", coco(record(1, 1, person(confidence=2), **parts))))
    assert read.layout == "wholebody133"
    assert_array_equal(
        read.keypoints[0, [0, 17, 23, 91, 132]], [[300, 60, 1], [5, 6, 1], [7, 8, 1], [0, 0, 0], [3, 4, 0.25]]
    )


def test_another_set_in_cocos_layout_is_matched_by_names(tmp_path):
    names = [*COCO17[5:], "head_top", "neck"]
    content = coco(record(1, 1, person(tuple(names), 2)), names=[*names[:-2], "top_head", "neck"])
    read = read_coco(save(tmp_path / "crowdpose.json", content))
    assert_array_equal(take_points(read.keypoints[0], LAYOUTS[read.layout], names), person(tuple(names), 1))


@pytest.mark.parametrize("image_id", [42, "COCO_val2014_000000000042.jpg"])
def test_coco_results_are_matched_by_the_id_in_the_photos_name(tmp_path, image_id):
    path = save(tmp_path / "results.json", [{"image_id": image_id, "keypoints": person().ravel().tolist()}])
    photos = ["COCO_val2014_000000000042.jpg", "COCO_val2014_000000000043.jpg"]
    source = open_keypoints(path, None, photos)
    assert_array_equal(source.people(photos[0], SIZE).keypoints, [person()])
    assert len(source.people(photos[1], SIZE)) == 0


@pytest.mark.parametrize(
    ("content", "layout", "cause"),
    [
        ([mmpose(person() / (640, 480, 1))], None, "0-1 units"),
        (coco(record(1, 1, person() / (640, 480, 1))), None, "0-1 units"),
        ([mmpose(person())], "coco18", "Unknown keypoint layout"),
        ([mmpose(person())], "body25", "25 points, but the keypoints have 17; coco17"),
        ([mmpose(person()[:15])], None, "No layout has 15"),
        (coco({"id": 1, "image_id": 1, "bbox": [1, 2, 3, 4]}), None, "No record has `keypoints`"),
        (coco(record(1, 1, person())), None, "None of the photos"),
        ({"People": []}, None, "Not OpenPose, MMPose or COCO"),
    ],
)
def test_a_bad_source_is_refused_in_one_line_at_open(tmp_path, content, layout, cause):
    with pytest.raises(InputError, match=rf"^.*{cause}.*$"):
        open_keypoints(save(tmp_path / "a.json", content), layout, ["a.jpg"])


def test_keypoints_of_a_resized_copy_are_rescaled_about_pixel_centres(tmp_path):
    people = read_one(
        save(tmp_path / "a.json", coco(record(1, 1, person(), bbox=[0, 0, 640, 480]))),
        None,
        "1.jpg",
        (1280, 960),
    )
    assert_allclose(people.keypoints[0, 0, :2], [600.5, 120.5])
    assert_allclose(people.boxes, [[0, 0, 1280, 960]], atol=1e-4)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_keypoints_of_the_stored_pixels_turn_with_the_photo(orientation):
    stored = Image.new("L", SIZE)
    stored.putpixel(STANDING["nose"], 255)
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    row, column = np.argwhere(np.array(ImageOps.exif_transpose(stored)))[0]
    moved = moved_to_image(People.of(person(), "coco17", [300, 60, 1, 1]), SIZE, SIZE[::-1], orientation)
    assert_allclose(moved.keypoints[0, 0, :2], [column, row], atol=1e-3)
    assert_allclose(moved.boxes[0], [column, row, 1, 1], atol=1e-3)


def test_keypoints_of_another_picture_size_are_refused_when_the_cause_is_uncertain(tmp_path):
    for size in ((480, 640), (640, 400)):
        with pytest.raises(InputError, match="made for a 640x480 image"):
            moved_to_image(People.of(person(), "coco17"), SIZE, size)
    with pytest.raises(InputError, match="outside the 160x120 image"):
        read_one(save(tmp_path / "a.json", [mmpose(person())]), size=(160, 120))


def test_arrays_are_cleaned_person_by_person():
    given = np.stack([person(), person(confidence=80), person() * np.nan, person() * 0, np.ones((17, 3))])
    keypoints = as_keypoints(given, "coco17")
    assert_array_equal(keypoints[:, 0], [[300, 60, 0.75], [300, 60, 1], [0, 0, 0], [0, 0, 0], [1, 1, 1]])
    assert_array_equal(as_keypoints(given[2:], "coco17"), keypoints[2:])
    with pytest.raises(InputError, match="x, y, confidence"):
        as_keypoints(given[..., :2], "coco17")


def test_reading_keypoints_loads_no_network():
    script = "import sys, smplifyx_cam.keypoints; sys.exit(bool({'torch', 'smplifyx_cam.detect'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
