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
  - steps: 3
  # Poses that the start has not learned: trust the keypoints more and the prior less.
  - steps: 8
    only_above: 0.025
    noise_scale: 0.7
    tail_dof: 10
    prior_floor: 0.4
    joint_limit_sigma_deg: 2
