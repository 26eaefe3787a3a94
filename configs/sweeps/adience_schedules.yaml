title: The Adience paper's section 4.2.2, learning strategy
config: adience_paper
base: {order_loss: 0, label_smoothing: 0}
grid:
  strategy:
    step: {}
    plateau: {schedule: plateau, schedule_epochs: 3}
    cosine: {schedule: cosine}
    sgd: {optimizer: sgd}
paper:
  step: {age: 54.57, gender: 89.62}
  cosine: {age: 54.01, gender: 89.69}
