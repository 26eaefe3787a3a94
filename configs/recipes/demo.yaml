# What training starts from when it is given no data: small, and with nothing to download.
backbone: small_cnn
weights: none
image_size: 48
epochs: 8
learning_rate: 0.01
center_loss: 0.1
