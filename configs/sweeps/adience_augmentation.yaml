title: The Adience paper's section 4.2.4, augmentation
config: adience_paper
base: {label_smoothing: 0}
grid:
  augmentation:
    flip: {}
    jitter: {color_jitter: 0.3}
    perspective: {perspective: 0.4}
    jitter and perspective: {color_jitter: 0.3, perspective: 0.4}
paper:
  jitter and perspective: {age: 53.33, gender: 89.86}  # The paper's text swaps these two values.
