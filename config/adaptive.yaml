# The quick start's model and attacks, and an attacker who knows the detector.
quantize: false
experiments:
  - name: digits
    dataset: {name: mnist-5k}
    model: {name: mlp, train: {epochs: 30, learning_rate: 2e-3}}
    attacks:
      - {method: fgsm, eps: 0.1}
      - {method: pgd, eps: 0.1}
      - {method: pgd-l2, eps: 2}
      - cw
      - deepfool
      - {name: many, method: adaptive, against: lr-degree, eps: 0.1}
      - {method: adaptive, against: [lr-degree, fused], eps: [0.05, 0.1, 0.3, 1], max_images: 100}
    detectors: [fused, lr-degree]
