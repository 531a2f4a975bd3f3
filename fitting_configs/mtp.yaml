# fit-mtp: one held pose, and a camera for each frame. See docs/mtp.md.
keypoints:
  sigma_m: {
    nose: 0.012, eye: 0.012, ear: 0.015,
    shoulder: 0.018, elbow: 0.017, wrist: 0.017, hip: 0.022, knee: 0.018, ankle: 0.017,
    big_toe: 0.025, small_toe: 0.025, foot_tip: 0.025, heel: 0.025, head_top: 0.040,
    thumb2: 0.025, thumb3: 0.025, thumb4: 0.025,
    index1: 0.025, index2: 0.025, index3: 0.025, index4: 0.025,
    middle1: 0.025, middle2: 0.025, middle3: 0.025, middle4: 0.025,
    ring1: 0.025, ring2: 0.025, ring3: 0.025, ring4: 0.025,
    pinky1: 0.025, pinky2: 0.025, pinky3: 0.025, pinky4: 0.025,
  }
  sigma_px: 0.6
  confidence_power: 1.0
independent_sightings: 12
height_sigma_m: 0.002
mass_sigma_kg: 0.2
presented_sigma_deg: 10
learned_slack_deg: 25
hand_sigma_deg: 15
start:
  - {free: [cameras], steps: 3, noise_scale: 4}
  - {free: [pose, shape, cameras], steps: 5, noise_scale: 1.5, prior_floor: 0.3, tolerance: 0.003}
stages:
  # The paper's Eq. 10: shape and cameras, with the pose held.
  - {free: [shape, cameras, focal], steps: 3, tolerance: 0.003}
  # Limb lengths found under a held pose keep its errors, so both are freed together before the shape is frozen.
  - {free: [pose, shape, cameras, focal], steps: 8, learn_noise: true, prior_floor: 0.3, joint_limit_sigma_deg: 2}
  # Eq. 12, without and then with contact.
  - {free: [pose, cameras], steps: 4, learn_noise: true, prior_floor: 0.3, joint_limit_sigma_deg: 2}
  - {free: [pose, cameras], steps: 3, contact_rounds: 10, prior_floor: 0.3, joint_limit_sigma_deg: 2}
