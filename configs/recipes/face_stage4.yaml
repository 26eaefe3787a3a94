# The shipped face model, fourth stage: masks, darkness and sepia, and a detector's looser framing.
# Start it with --weights=STAGE3.
inherit_answers: false
image_size: 128
epochs: 12
batch_size: 64
learning_rate: 0.0007
weight_decay: 0.1
dropout: 0.3
order_loss: 0.2
label_smoothing: 0.02
zoom: 0.14
shift: 0.06
tilt: 12
color_jitter: 0.3
saturation: 0.35
grey: 0.1
blur: 0.12
grain: 0.2
erase: 0.15
spoil: 1
seed: 3
