"""The learned start: from keypoints to a pose, and to the prior that the solver refines it under."""
