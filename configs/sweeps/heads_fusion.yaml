title: The ear paper's Tables 2 and 3, on unconstrained head images
config: heads
by: turn
seeds: [0, 1, 2]
grid:
  scheme:
    face: {}
    ear: {view: ear}
    spatial: {fusion: spatial}
    intensity: {fusion: intensity}
    channel: {fusion: channel}
    feature: {fusion: feature}
    score: {fusion: score}
