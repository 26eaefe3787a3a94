# The shipped face model, last stage: long, and held back from overfitting. Start it with --weights=STAGE2.
inherit_answers: false
image_size: 128
epochs: 5
batch_size: 48
learning_rate: 0.0007
consistency: 2.5
order_loss: 0.2
label_smoothing: 0.02
shift: 0.05
blur: 0.1
grain: 0.25
erase: 0.25
seed: 2
