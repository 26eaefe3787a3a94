title: The ear paper's backbones, on one fold
config: side_views
base: {epochs: 3}
by: source
folds: [0]
grid:
  backbone:
    resnet50: {backbone: resnet50}
    # Without batch norm, VGG needs the paper's lower learning rate.
    vgg16: {backbone: vgg16, frozen_stages: 4, learning_rate: 0.0001}
  fusion: [spatial, feature]
