title: The Adience paper's section 4.2.1, models
config: adience_paper
base: {order_loss: 0, label_smoothing: 0}
grid:
  model:
    base_cnn: {backbone: base_cnn, head: auto, weights: none}
    vgg16: {backbone: vgg16}
    vgg16 from scratch: {backbone: vgg16, weights: none}
    vgg19: {backbone: vgg19}
    vgg19 from scratch: {backbone: vgg19, weights: none}
    resnet18: {backbone: resnet18}
    resnet18 from scratch: {backbone: resnet18, weights: none}
    resnet34: {backbone: resnet34}
    resnet34 from scratch: {backbone: resnet34, weights: none}
    resnet50: {backbone: resnet50}
    resnet50 from scratch: {backbone: resnet50, weights: none}
