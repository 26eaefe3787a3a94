title: The Adience paper's comparisons, at a reduced scale, on FairFace
config: adience_paper
# The paper trains for 25 epochs and decays the learning rate every 5; this trains for 10 and decays it every 2.
# The plateau schedule waits for 1 epoch instead of 3.
base:
  weights: imagenet
  image_size: 64
  frozen_stages: 2
  max_train_rows: 2000
  epochs: 10
  schedule_epochs: 2
  order_loss: 0
  label_smoothing: 0
  report: false
grid:
  method:
    step: {}
    step with order loss: {order_loss: 0.32}
    step with order loss and smoothing: {order_loss: 0.32, label_smoothing: 0.1}
    plateau: {schedule: plateau, schedule_epochs: 1}
    cosine: {schedule: cosine}
    one cycle: {schedule: one_cycle}
