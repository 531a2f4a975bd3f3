"""Joint names and trees of the SMPL family."""

from typing import Literal

Family = Literal["smpl", "smplh", "smplx"]

BODY_JOINTS = (
    *("pelvis", "left_hip", "right_hip", "spine1", "left_knee", "right_knee", "spine2"),
    *("left_ankle", "right_ankle", "spine3", "left_foot", "right_foot", "neck", "left_collar"),
    *("right_collar", "head", "left_shoulder", "right_shoulder", "left_elbow", "right_elbow"),
    *("left_wrist", "right_wrist"),
)
JOINT = {name: index for index, name in enumerate(BODY_JOINTS)}
FINGER_JOINTS = tuple(
    f"{side}_{finger}{n}"
    for side in ("left", "right")
    for finger in ("index", "middle", "pinky", "ring", "thumb")
    for n in (1, 2, 3)
)
JOINT_NAMES: dict[Family, tuple[str, ...]] = {
    "smpl": (*BODY_JOINTS, "left_hand", "right_hand"),
    "smplh": (*BODY_JOINTS, *FINGER_JOINTS),
    "smplx": (*BODY_JOINTS, "jaw", "left_eyeball", "right_eyeball", *FINGER_JOINTS),
}

BODY_PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19)


def _finger_parents(first: int) -> tuple[int, ...]:
    return tuple(first + n - 1 if n % 3 else JOINT["left_wrist"] + n // 15 for n in range(30))


PARENTS: dict[Family, tuple[int, ...]] = {
    "smpl": (*BODY_PARENTS, 20, 21),
    "smplh": (*BODY_PARENTS, *_finger_parents(22)),
    "smplx": (*BODY_PARENTS, 15, 15, 15, *_finger_parents(25)),
}

# The keyword under which `smplx` takes each run of joints.
POSE_FIELDS: dict[Family, dict[str, slice]] = {
    "smpl": {"global_orient": slice(0, 1), "body_pose": slice(1, 24)},
    "smplh": {
        "global_orient": slice(0, 1),
        "body_pose": slice(1, 22),
        "left_hand_pose": slice(22, 37),
        "right_hand_pose": slice(37, 52),
    },
    "smplx": {
        "global_orient": slice(0, 1),
        "body_pose": slice(1, 22),
        "jaw_pose": slice(22, 23),
        "leye_pose": slice(23, 24),
        "reye_pose": slice(24, 25),
        "left_hand_pose": slice(25, 40),
        "right_hand_pose": slice(40, 55),
    },
}

# `smplx`'s names for the vertices that it reads off as extra joints.
SURFACE_POINTS = {
    "nose": "nose",
    **{
        f"{side}_{ours}": theirs.format(l=side[0], L=side[0].upper())
        for side in ("left", "right")
        for ours, theirs in {
            "eye": "{l}eye",
            "ear": "{l}ear",
            "big_toe": "{L}BigToe",
            "small_toe": "{L}SmallToe",
            "heel": "{L}Heel",
            **{f"{finger}4": "{l}" + finger for finger in ("thumb", "index", "middle", "ring", "pinky")},
        }.items()
    },
}
