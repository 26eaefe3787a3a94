title: Center loss at the ear paper's weight, on unconstrained head images
config: heads
base: {backbone: resnet18, fusion: spatial, beta: 0.75, frozen_stages: 2, learning_rate: 0.001}
by: turn
grid:
  center loss:
    none: {}
    unit-length features: {center_loss: 0.1}
