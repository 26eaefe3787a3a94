title: Center loss, with spatial fusion
config: side_views
base: {fusion: spatial}
grid:
  center_loss: [0, 0.001, 0.1]
