title: Fine-tuning the pretrained face model on London's faces, which it was not trained on
base: {where: source=london, order_loss: 0.32, label_smoothing: 0.05, report: false}
grid:
  weights: [imagenet, face]
