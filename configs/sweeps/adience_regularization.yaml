title: The Adience paper's section 4.2.5, dropout and L2
config: adience_paper
base: {label_smoothing: 0}
grid:
  dropout: [0, 0.3, 0.5]
  l2: [0, 0.0001, 0.001]
