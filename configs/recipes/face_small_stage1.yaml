# The shipped face_small model, first stage: the face model learns its own predictions from 80-pixel images.
weights: face
teacher: face
image_size: 80
frozen_stages: 1
epochs: 5
batch_size: 64
learning_rate: 0.0007
dropout: 0.1
zoom: 0.1
shift: 0.05
tilt: 8
blur: 0.03
grain: 0.1
spoil: 0.4
report: false
