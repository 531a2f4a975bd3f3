# Levenberg-Marquardt on landmarks, from the learned start and under its prior. See docs/fitting.md.
solver: lm
keypoints:
  sigma_m:
    nose: 0.010
    eye: 0.010
    ear: 0.014
    shoulder: 0.018
    elbow: 0.017
    wrist: 0.017
    hip: 0.027
    knee: 0.018
    ankle: 0.017
    big_toe: 0.025
    small_toe: 0.025
    foot_tip: 0.025
    heel: 0.025
    head_top: 0.040
  sigma_px: 0.6
  confidence_power: 1.0
stages:
  # The start has already seen these keypoints, so its spread is narrowed lest they count twice.
  - steps: 2
    prior_scale: 0.7
  # Poses that the start has not learned: trust the keypoints more and the prior less.
  - steps: 8
    only_above: 0.025
    noise_scale: 0.7
    tail_dof: 10
    prior_floor: 0.4
    joint_limit_sigma_deg: 2
# Each hand and the face are fitted alone, and the body then meets them. See docs/hands-and-face.md.
hands:
  sigma_m: 0.003
  rough_sigma_m: 0.007
  least_confidence: 0.25
  least_points: 12
  least_px: 16
  root_sigma_deg: [80, 35, 45]
  shift_sigma_m: 0.04
  size_sigma: 0.07
  starts_deg: [[0, 0, 35], [0, 0, -35], [80, 0, 35], [80, 0, -35], [-80, 0, 35], [-80, 0, -35]]
  search_steps: 4
  search_noise_scale: 2.5
  steps: 8
  most_error: 0.12
  facing_sigma_deg: 2
  anchor_sigma_m: 0.003
  freed_deg: {elbow: [35, 0, 0], wrist: [35, 15, 30]}
face:
  sigma_m: 0.0015
  rough_sigma_m: 0.006
  least_confidence: 0.25
  least_points: 35
  least_px: 20
  root_sigma_deg: [20, 25, 15]
  shift_sigma_m: 0.03
  size_sigma: 0.10
  starts_deg: [[0, 0, 0]]
  search_steps: 3
  search_noise_scale: 2.5
  steps: 4
  most_error: 0.08
  facing_sigma_deg: 2
  anchor_sigma_m: 0.003
  freed_deg: {neck: [4, 4, 4], head: [8, 8, 8]}
meeting_steps: 8
# Only when collisions are asked for, and only for people who have one.
collisions:
  only_above_m: 0.016
  allowed_m: 0.002
  sigma_m: 0.008
  pairs: 14
  rounds: 3
  steps: 2
