# The papers' comparisons on whole heads from everyday photos, sized for a processor.
prepare: {square_face: false, face_margin: 0, face_lift: 0, ear_margin: 0.15, locate_ears: false, crop_size: 112}
weights: imagenet
age_head: groups
image_size: 112
epochs: 3
frozen_stages: 3
learning_rate: 0.002
hide_ears: 0
require_ear: true
report: false
