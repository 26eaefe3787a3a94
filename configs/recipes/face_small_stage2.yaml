# The shipped face_small model, second stage: it learns face_large's predictions. Start it with --weights=STAGE1.
keep_last_epoch: true
teacher: face_large
max_train_rows: 10000
teacher_weight: 0.9
image_size: 80
frozen_stages: 1
epochs: 5
batch_size: 64
learning_rate: 0.0003
dropout: 0.1
zoom: 0.1
shift: 0.05
tilt: 8
blur: 0.03
grain: 0.1
spoil: 0.4
report: false
