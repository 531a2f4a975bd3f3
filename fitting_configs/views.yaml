# fit-views: a pose for each instant, a shape for each person, and a still camera for each view. See docs/views.md.
keypoints:
  # Detectors place the feet and the top of the head unlike each other. Held tighter, those bend the whole shape.
  sigma_m: {
    nose: 0.012, eye: 0.012, ear: 0.015,
    shoulder: 0.018, elbow: 0.017, wrist: 0.017, hip: 0.024, knee: 0.018, ankle: 0.017,
    big_toe: 0.05, small_toe: 0.05, foot_tip: 0.05, heel: 0.05, head_top: 0.1,
  }
  sigma_px: 0.6
  confidence_power: 1.5
independent_sightings: 6
placement_sightings: 150
height_sigma_m: 0.002
start:
  - {free: [cameras], steps: 2, noise_scale: 4}
  - {free: [pose, shape, cameras], steps: 3, noise_scale: 2, prior_floor: 0.2, tolerance: 0.003}
stages:
  - {free: [pose, shape, cameras, focal], steps: 10, prior_floor: 0.1, clip_prior_scale: 4, joint_limit_sigma_deg: 2,
     tolerance: 0.001}
