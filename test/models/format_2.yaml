# Every field of format 2. Later versions must go on reading this file, so never edit it.
format: 2
name: red
space: chroma
ball:
- weight: 0.75
  mean: [68.0, 15.0, 58.0]
  covariance:
  - [4.0, -2.0, 1.0]
  - [-2.0, 2.0, -0.5]
  - [1.0, -0.5, 9.0]
- weight: 0.25
  mean: [50.0, 25.0, 70.0]
  covariance:
  - [30.0, -15.0, 0.0]
  - [-15.0, 9.0, 0.0]
  - [0.0, 0.0, 16.0]
background:
- weight: 1.0
  mean: [32.0, 35.0, 65.0]
  covariance:
  - [9.0, 0.0, 0.0]
  - [0.0, 16.0, 0.0]
  - [0.0, 0.0, 100.0]
variance_floor: 0.2
light:
  exposure_stops: 0.4
  white_balance: 0.05
thresholds:
  probability: 0.95
  log_ratio: 1.5
  sure_log_ratio: 4.5
  body_log_ratio: 3.25
  min_radius: 2.5
  score_offset: -0.5
source:
  from: /camera/image_raw
  date: 2027-01-02 12:00 UTC
  captures: 1
  frames: 4
  ball_pixels: 5000
