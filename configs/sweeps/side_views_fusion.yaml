title: The ear paper's Tables 2 and 3, at a reduced scale, on side views
config: side_views
by: source
grid:
  scheme:
    face: {}
    ear: {view: ear}
    spatial: {fusion: spatial}
    intensity: {fusion: intensity}
    channel: {fusion: channel}
    feature: {fusion: feature}
    score basic: {fusion: score, score_rule: basic}
    score d2s: {fusion: score, score_rule: d2s}
    score d2sr: {fusion: score, score_rule: d2sr}
    score avg_diff: {fusion: score, score_rule: avg_diff}
    score diff1: {fusion: score, score_rule: diff1}
