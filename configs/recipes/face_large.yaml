# The SigLIP 2 head of the shipped face_large model. Its features take about five hours of one core.
backbone: siglip2
epochs: 48
batch_size: 256
weight_decay: 0.2
keep_last_epoch: true
report: false
