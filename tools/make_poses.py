"""Write assets/poses/: limbs aimed roughly, then settled on the open body until they touch without overlap.

python -m tools.make_poses
"""

import json

import numpy as np
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.skeleton import BODY_JOINTS
from smplifyx_cam.contact import contacts_of
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.mtp.presented import POSES
from smplifyx_cam.synthetic.multiview import settled
from tests.contact_cases import posed

STANCE = {
    "left_hip": (0, 0, 0.07),
    "right_hip": (0, 0, -0.07),
    "left_ankle": (0, 0, -0.07),
    "right_ankle": (0, 0, 0.07),
}
STEP = STANCE | {"left_hip": (-0.25, 0.15, 0.1), "left_knee": (0.25, 0, 0)}
RAISED = {
    "right_collar": (0, 0, -0.1),
    "right_shoulder": (-1.2, 0, 0.2),
    "right_elbow": (0, 1.4, 0),
    "right_wrist": (0, 0, 0),
}
AIMED = {
    "wave": posed(**STEP, **RAISED),
    "hand_on_hip": posed("on_hip", **STEP),
    "hands_on_hips": posed("on_hip", "on_hip", **STANCE),
    "crossed_arms": posed("crossed_over", "crossed_under", **STANCE),
}


def main() -> None:
    POSES.mkdir(exist_ok=True)
    for name, aimed in AIMED.items():
        bodies = settled(open_body(), aimed, contacts_of(open_body(), aimed))
        turns = (
            Rotation.from_matrix(bl.last_to_first(bodies.rotations)[0]).as_rotvec(degrees=True).round(2) + 0.0
        )
        contacts = contacts_of(open_body(), bodies)
        content = {
            "turns_deg": {
                joint: turn.tolist() for joint, turn in zip(BODY_JOINTS, turns, strict=True) if turn.any()
            },
            "contacts": [
                {"parts": parts.tolist(), "offsets": np.round(offsets, 4).tolist()}
                for parts, offsets in zip(contacts.parts, contacts.offsets, strict=True)
            ],
        }
        (POSES / f"{name}.json").write_text(json.dumps(content) + "\n")
        print(f"{name}: {[tuple(parts) for parts in contacts.parts.tolist()]}")


if __name__ == "__main__":
    main()
