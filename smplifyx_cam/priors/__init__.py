"""What is likely before any keypoint is seen: of fingers, of the face, and by a user's own pose prior."""
