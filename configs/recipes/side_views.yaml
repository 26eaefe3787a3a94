# A ResNet-18 small enough to compare many schemes on two cores.
backbone: resnet18
age_head: groups
image_size: 64
epochs: 6
order_loss: 0.32
label_smoothing: 0.05
hide_ears: 0
require_ear: true
report: false
