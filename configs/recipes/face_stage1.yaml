# The shipped face model, first stage: most of the learning, at a size that is cheap.
weights: imagenet
image_size: 112
epochs: 4
batch_size: 64
learning_rate: 0.0015
frozen_stages: 2
order_loss: 0.2
label_smoothing: 0.02
zoom: 0.12
shift: 0.05
tilt: 10
blur: 0.1
