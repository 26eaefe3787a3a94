title: The Adience paper's section 4.2.6, label smoothing
config: adience_paper
grid:
  label_smoothing: [0, 0.1]
paper:
  label_smoothing 0: {age: 54.99, gender: 89.55}
  label_smoothing 0.1: {age: 55.00, gender: 89.56}
