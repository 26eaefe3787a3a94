# Domain adaptation (the ear paper's section 3.4): learn to name subjects from their ears.
# Give it the backbone of the training that will start from it.
task: subject
view: ear
weights: imagenet
