# The shipped face model, second stage: a short, gentler pass at a larger size. Start it with --weights=STAGE1.
inherit_answers: false
image_size: 160
epochs: 1
batch_size: 64
learning_rate: 0.0005
order_loss: 0.2
label_smoothing: 0.02
zoom: 0.1
shift: 0.04
tilt: 8
color_jitter: 0.15
blur: 0.05
seed: 1
