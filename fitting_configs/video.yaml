# One person through time: each frame's own terms, and smoothness between frames. See docs/video.md.
frames: default
stages:
  # Loose enough for the fastest swing: a limb that is once pulled off its keypoints takes them for outliers.
  - {steps: 1, acceleration_m_s2: 30, turning_rad_s2: 250}
  # Stiff where the last stage found calm, and loose where it found a swing.
  - {steps: 1, acceleration_m_s2: 2, turning_rad_s2: 15, give_way: 1.0}
  - {steps: 2, acceleration_m_s2: 2, turning_rad_s2: 15, give_way: 1.2}
prior_scale: 1.0
bridged_prior_scale: 3.0
moving_camera_scale: 3.0
longest_bridge_s: 0.5
parts_smoothing_s: 0.05
window_frames: 256
look_ahead_s: 1.0
