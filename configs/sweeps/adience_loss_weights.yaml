title: The Adience paper's section 4.2.3, loss weights
config: adience_paper
# beta matches the paper's gender loss weights of 1, 0.5 and 0.25, with an age loss weight of 1.
# order_loss matches its weights of 0, 0.01 and 0.1, which multiply a sum over a batch of 32.
base: {label_smoothing: 0}
grid:
  beta: [0.5, 0.6667, 0.8]
  order_loss: [0, 0.32, 3.2]
paper:
  beta 0.6667, order_loss 0.32: {age: 54.99, gender: 89.55}
