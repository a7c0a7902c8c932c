# The quick start's model, with and without a robust witness, against attackers who know the guard.
seed: 1
experiments:
  - &digits
    name: certified-0.1
    dataset: {name: mnist-5k}
    model: {name: mlp, train: {epochs: 30, learning_rate: 2e-3}}
    certified: true
    robust_witness: {eps: 0.1}
    harmless: [noise, jpeg]
    attacks:
      - &fgsm {method: fgsm, eps: 0.1}
      - &pgd {method: pgd, eps: 0.1}
      - deepfool
      - &mimic {method: mimic, eps: 0.15}
      - &low {method: low-frequency, eps: 0.15}
      - sparse
      - &patch {method: patch, size: 7}
      - {method: adaptive, eps: 0.1}
      - &others {name: others, method: adaptive, attacker: [source, queries], eps: 0.1, targets: 1, max_images: 100}
    detectors: [&fused {method: fused, learns_from: drawn}]  # as Guard.fit makes it
  - <<: *digits
    name: certified-0.3
    robust_witness: {eps: 0.3}
    attacks: [*fgsm, *pgd, deepfool, *mimic, *low, sparse, *patch, {method: adaptive, eps: 0.3}]
  - <<: *digits
    name: default
    certified: false
    robust_witness: auto
    attacks:
      - *fgsm
      - *pgd
      - deepfool
      - *mimic
      - *low
      - sparse
      - *patch
      - {method: adaptive, eps: [0.05, 0.1, 0.3, 1], max_images: 200}
      - {name: plain, method: adaptive, against: [plain, lr-degree], eps: [0.1, 0.3], max_images: 100}
      - {name: stronger, method: adaptive, eps: 0.1, steps: 150, targets: 9, restarts: 2, max_images: 200}
      - {<<: *others, against: [fused, plain, lr-degree]}
      - {name: l2, method: adaptive, against: [fused, plain], norm: l2, eps: 1.5, targets: 1, max_images: 100}
      - {name: sticker, method: adaptive, against: [fused, plain], norm: patch, eps: 7, targets: 1, max_images: 100}
    detectors:
      - *fused
      - {name: plain, method: fused, learns_from: drawn, evidence: {robust-witness: false}}
      - lr-degree
