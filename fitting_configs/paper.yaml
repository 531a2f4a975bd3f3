# SMPLify-X-cam's schedule (SPEC, supplement A.4): two stages of 100 Adam steps through the whole mesh.
# The paper gives no weights. Its start, HMR-EFT, is licensed, so the start and the pose prior are ours.
solver: adam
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
  sigma_px: 0.6
  confidence_power: 1.0
robust_sigmas: 5
pose_weight: 1
betas_weight: 1
joint_limit_sigma_deg: 2
hands: {sigma_m: 0.003, rough_sigma_m: 0.007, least_confidence: 0.25, least_points: 12, least_px: 16}
face: {sigma_m: 0.002, rough_sigma_m: 0.008, least_confidence: 0.25, least_points: 35, least_px: 20}
part_sigma_deg: 30
stages:
  - {steps: 100, step_size: 0.01, free: [global_orient, transl]}
  - {steps: 100, step_size: 0.01, free: [global_orient, transl, body_pose, betas, hands_and_face]}
