# An ear model that learns from the labels and from the face model's predictions for the same heads.
view: ear
weights: imagenet
teacher: face
teacher_weight: 0.5
image_size: 128
epochs: 45
batch_size: 48
learning_rate: 0.0015
zoom: 0.4  # Precropped ears have any margin.
shift: 0.1
tilt: 15
color_jitter: 0.3
report: false
