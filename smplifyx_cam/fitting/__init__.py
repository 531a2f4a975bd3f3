"""From keypoints and cameras to bodies: the start, the stages, and the judgement of the result."""
